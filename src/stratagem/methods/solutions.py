"""What SFT teaches for a worked solution: its text as written, its thought and earlier replies."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from stratagem.core.errors import StratagemError
from stratagem.core.plan_tags import has_tags
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter, has_own_form
from stratagem.core.thoughts import marks_in
from stratagem.core.tools import Turn, read_turn
from stratagem.core.trajectory import Role, Span, Trajectory
from stratagem.verifiers import extract

Piece = tuple[Role, str]
"""A part of a reply. It is split where a rollout is, to have the token ids that are sampled."""


def worked_solution(problem: Problem) -> str:
    """The data's worked solution, ending in an answer."""
    text = (problem.solution or "").strip("\r\n").rstrip()
    # A row that is a whole chat has its reply as the solution, and that may be a plan.
    if has_tags(text):
        return ""
    if text == problem.answer:
        return text
    unanswered = text and extract(problem, text, False, or_whole=False) is None
    return add_box(text, problem.answer, problem) if unanswered else text


def add_box(text: str, answer: str | None, problem: Problem) -> str:
    """`text`, ending in a boxed answer, unless it has a box or the task has its own form."""
    as_it_is = "\\boxed" in text or answer is None or problem.verifier or has_own_form(problem)
    return text if as_it_is else f"{text}\n\\boxed{{{answer}}}"


def split_turns(problem: Problem) -> list[Problem]:
    """A problem for each reply that a chat teaches, with the turns before it. A chat template may
    render a turn differently once it lies in the past, so each reply gets its own prompt."""
    turns, blank = problem.history, replace(problem.blind(), prefill=None, verifier=None)
    asked = [at for at, (role, _) in enumerate(turns) if role == "user"]
    earlier = [
        replace(
            blank,
            history=turns[:at],
            question=turns[at][1],
            solution_turns=turns[at + 1 : end - 1],
            solution=turns[end - 1][1],
        )
        for at, end in pairwise([*asked, len(turns)])
        if turns[end - 1][0] == "assistant" and end - 1 not in problem.untaught_turns
        if problem.solution or problem.solution_turns
    ]
    # An earlier reply did not follow the instruction, which comes with the last question.
    return [*(replace(each, instruction="", choices=()) for each in earlier), problem]


def teach_solution(problem: Problem, prompter: Prompter) -> Trajectory:
    """Tokenise a worked solution. Its thought goes between the model's marks, which are otherwise
    left empty; a model without marks is taught it before the reply."""
    begun = _teach_calls(prompter.begin(problem), problem.solution_turns, prompter)
    if not (solution := worked_solution(problem)):
        return begun if problem.solution_turns else teach(begun, [], prompter)
    solution, thought = solution.removeprefix(problem.prefill or ""), problem.thought
    marks, opened = begun.marks, prompter.into_thought(begun)
    if not (marks and opened.thinking):
        text = f"{thought}\n\n{solution}" if thought else solution
        return teach(begun, [*skip_thought(begun, prompter), ("step", text)], prompter)
    if own := next((each for each in (marks, *marks_in(solution)) if each.close in solution), None):
        thought, _, solution = solution.rpartition(own.close)
        thought, solution = own.removed(thought + own.close), solution.lstrip()
    if thought is None:
        return teach(begun, [*skip_thought(begun, prompter), ("step", solution)], prompter)
    opening = opened.response.removeprefix(begun.response)
    return teach(begun, [("step", opening + thought.strip() + marks.closing + solution)], prompter)


def _teach_calls(begun: Trajectory, turns: Sequence[Turn], prompter: Prompter) -> Trajectory:
    """Append tool calls to be trained on, each with its results, which are not."""
    starts = [at for at, (role, _) in enumerate(turns) if role == "call"]
    for start, end in pairwise([*starts, len(turns)]):
        if not prompter.template:
            raise StratagemError(
                "Tool calls need a chat template, and this model has none. Choose another."
            )
        written = prompter.template.write_calls(*read_turn(turns[start][1]))
        begun = teach(begun, [*skip_thought(begun, prompter), ("step", written)], prompter)
        if end > start + 1:
            begun = begun.extended(prompter.renderer.observe(turns[start:end]))
    return begun


def teach(
    begun: Trajectory, pieces: Sequence[Piece], prompter: Prompter, ends_turn: bool = True
) -> Trajectory:
    """Append a reply to be trained on. It is added as ids, because a chat template may strip
    reasoning from a turn. Without pieces there is only the prompt."""
    if not pieces:
        return Trajectory(begun.problem, begun.spans[:1])
    spans = [Span(role=r, ids=prompter.inject(t, r).ids, text=t, weight=1.0) for r, t in pieces]
    if ends_turn and prompter.end_of_turn is not None:
        spans.append(Span(role=spans[-1].role, ids=(prompter.end_of_turn,), weight=1.0))
    return begun.extended(*spans)


def skip_thought(begun: Trajectory, prompter: Prompter) -> list[Piece]:
    """The text that leads a thinking model past its thought."""
    return [(s.role, s.text) for s in prompter.past_thought(begun).spans[len(begun.spans) :]]
