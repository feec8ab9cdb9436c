"""Turns a run's verified rollouts into plans with executions. A route is one way to solve a kind of
problem: that of its winning guide, or of another guide in the race."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.core.sequences import take_turns
from stratagem.core.worklog import Record
from stratagem.methods.e2c.dataset import Synthesizer
from stratagem.methods.e2c.steps import numbered, parse_steps
from stratagem.methods.e2c.synthesis import FROM_DATA, SynthesisConfig, gives_result
from stratagem.methods.kinds import sort_into_kinds
from stratagem.teaching.curriculum import is_lesson
from stratagem.teaching.guides import GuideChoice, bare_answer

_TRIED = 10
# A word that more than this share of the problems hold belongs to their kind.
_COMMON = 0.75
_MOST_STEPS = 5
_WORD = re.compile(r"\d+(?:[.:]\d+)*|[^\W\d]+")
_BLANK = "X"
_BLANKS = re.compile(rf"-?\b{_BLANK}\b(?:[\s,]+-?{_BLANK}\b)*")


class Solved(NamedTuple):
    route: str
    problem: Problem
    """With the route's rollout as its solution."""


def gather_routes(
    problems: Sequence[Problem],
    records: Iterable[Mapping[str, Any]],
    choices: Mapping[str, GuideChoice],
    prompter: Prompter,
) -> list[Solved]:
    """Each problem, once for every route that solved it. The kinds take turns, and a kind's
    problems with the most routes come first."""
    by_key = defaultdict[str, list[Mapping[str, Any]]](list)
    for record in records:
        by_key[record.get("key", "")].append(record)

    def solve(problem: Problem, kind: str) -> list[Solved]:
        choice, guides = choices.get(kind, GuideChoice()), dict[str, str]()
        if choice.guide == "answers" and (answer := bare_answer(problem, prompter)):
            guides[answer] = choice.guide
        for record in (each for each in by_key[problem.key] if is_lesson(each, choice)):
            # The rounds' rollouts name no guide: they follow the winner.
            guide = record.get("guide", choice.guide)
            if guide not in guides.values():
                guides["".join(span["text"] for span in record["spans"][1:]).strip()] = guide
        if not guides and choice.given_solutions and problem.solution:
            guides[problem.solution] = choice.guide
        return [Solved(f"{kind}/{g}", replace(problem, solution=s)) for s, g in guides.items()]

    kinds = sort_into_kinds(problems, {kind: each.questions for kind, each in choices.items()})
    ordered = (
        sorted((solve(problem, kind) for problem in own), key=len, reverse=True)
        for kind, own in kinds.items()
    )
    return take_turns([each for routes in own for each in routes] for own in ordered)


async def plan_routes(
    solved: Sequence[Solved], synthesizer: Synthesizer, config: SynthesisConfig
) -> tuple[list[Record], dict[str, str]]:
    """An attempt for each of `solved`, and the plans that whole routes share.

    A route gets causal synthesis if that succeeds on all of its first few problems. Otherwise its
    rollouts stand as the executions of one plan. A writer that cannot follow its own plans puts
    errors into them, which a student learns to make and then to follow.
    """
    routes = defaultdict[str, list[Problem]](list)
    for route, problem in solved:
        routes[route].append(problem)

    firsts = [problem for own in routes.values() for problem in own[:_TRIED]]
    records, shared = iter(await synthesizer.attempt(firsts, config)), dict[str, str]()
    for name, own in routes.items():
        tried = [(problem, next(records)) for problem in own[:_TRIED]]
        if any(record["dropped"] for _, record in tried):
            plans = [(problem, record["plan"]) for problem, record in tried]
            shared |= {name: plan} if (plan := generalize(plans)) else {}
    causal = [each.problem for each in solved if each.route not in shared]
    planned = [
        replace(problem, columns={**problem.columns, "plan": shared[route]})
        for route, problem in solved
        if route in shared
    ]
    written = iter(await synthesizer.attempt(causal, config))
    given = iter(await synthesizer.attempt(planned, config.but(mode="summary", writer=FROM_DATA)))
    return [next(given if each.route in shared else written) for each in solved], shared


def generalize(plans: Sequence[tuple[Problem, str]]) -> str:
    """The most typical of a route's plans, with a blank for whatever belongs to one problem: a
    number, or a word of its question, that most of the others lack."""
    texts = [_find_words(f"{each.question} {each.solution}") for each, _ in plans]
    counts = Counter(word for words in texts for word in words)

    def with_blanks(problem: Problem, plan: str) -> tuple[str, ...]:
        asked = _find_words(problem.question)

        def blank(found: re.Match[str]) -> str:
            word = found[0].casefold()
            is_own = word[0].isdigit() or word in asked
            return _BLANK if is_own and counts[word] <= _COMMON * len(plans) else found[0]

        steps = (step for step in parse_steps(plan) if not gives_result(step, problem))
        blanked = (_BLANKS.sub(_BLANK, _WORD.sub(blank, step)) for step in steps)
        return tuple(step for step, _ in groupby(blanked))[:_MOST_STEPS]

    candidates = [steps for each in plans if (steps := with_blanks(*each))]
    words = [_find_words(" ".join(steps)) for steps in candidates]
    likeness = [sum(len(own & other) / (len(own | other) or 1) for other in words) for own in words]
    return numbered(candidates[likeness.index(max(likeness))]) if candidates else ""


def _find_words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))
