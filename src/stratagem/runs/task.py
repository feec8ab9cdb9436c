"""Works out from a task's problems how to ask for an answer, and how long a reply may be."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter, has_own_form
from stratagem.core.wording import worded
from stratagem.verifiers.type_inference import answer_type

_MOST_LABELS, _MOST_NUMBERED_LABELS = 200, 12
_ROWS_FOR_EACH_LABEL = 4
_LEAST_CAP, _CAP_FOR_THOUGHTS, _MOST_CAP = 256, 2048, 4096
_TOKENS_A_TURN = 32
_ROWS_MEASURED = 500


class Task(NamedTuple):
    form: Literal["labels", "json", "tools", "verifier", "answers"]
    prompt: dict[str, Any]
    """The recipe's `prompt` table."""
    description: str


def describe_task(
    problems: Sequence[Problem], examples: Sequence[Problem], prompter: Prompter
) -> Task:
    """A task with worked solutions is reasoned about, even if its answers are a few labels."""

    def cap(texts: Sequence[str | None], least: int) -> int:
        """Room for half as much again as the longest texts, but for a few outliers."""
        lengths = sorted(len(prompter.inject(t, "step").ids) for t in texts[:_ROWS_MEASURED] if t)
        longest = lengths[len(lengths) * 49 // 50] if lengths else 0
        thinks = prompter.prompt(problems[0]).marks
        least = _CAP_FOR_THOUGHTS if thinks and thinks.start in ("open", "expected") else least
        return min(max(-(-longest * 3 // 32) * 16, least), _MOST_CAP)

    answers = [problem.answer for problem in problems]
    solutions = [
        p.solution for p in (*examples, *problems) if p.solution and p.solution != p.answer
    ]
    if turns := max((p.tools.max_turns for p in problems if p.tools), default=0):
        least = max(2 * _LEAST_CAP, _TOKENS_A_TURN * turns)
        prompt: dict[str, Any] = {"max_tokens": cap([*solutions, *answers], least)}
        return Task("tools", prompt, "problems that are solved with tools")
    if all(answer_type(problem) == "json" and not problem.verifier for problem in problems):
        keys = ", ".join(map(json.dumps, _find_keys(answers)))
        prompt = {"instruction": worded("json-only", keys=keys), "answer_cue": ""}
        return Task(
            "json", prompt | {"max_tokens": cap(solutions or answers, 64)}, "extraction to JSON"
        )
    if not solutions and (labels := find_labels(problems)):
        listed, only = worded("labels", labels="\n".join(labels)), worded("label-only")
        # In a system message the labels come before the text, and so are computed once.
        has_system = prompter.format.system or any(problem.system for problem in problems)
        prompt = {"instruction": listed} if has_system else {"system": listed, "instruction": only}
        prompt |= {"answer_cue": "", "max_tokens": cap(labels, 32)}
        return Task("labels", prompt, f"a choice among {len(labels)} labels")
    most = {"max_tokens": cap([*solutions, *answers], _LEAST_CAP)}
    if all(map(has_own_form, problems)):
        return Task("verifier", most, "replies that your verifier checks")
    return Task(
        "answers", {"instruction": worded("final-answer")} | most, "problems with a final answer"
    )


def find_labels(problems: Sequence[Problem]) -> list[str]:
    """The answers, if they are a closed set of labels; or else none."""
    if any(p.choices or p.scorer or has_own_form(p) or p.answer_style for p in problems):
        return []
    counts = Counter(problem.answer or "" for problem in problems)
    if not 1 < len(counts) <= min(_MOST_LABELS, len(problems) / _ROWS_FOR_EACH_LABEL):
        return []
    if sum(answer_type(problem) == "exact" for problem in problems) > len(problems) / 2:
        return sorted(counts)
    # Numbers are labels, as stars or classes are, where the questions hold few numbers to work on.
    with_numbers = sum(bool(re.search(r"\d", problem.question)) for problem in problems)
    are_classes = len(counts) <= _MOST_NUMBERED_LABELS and with_numbers < len(problems) / 2
    return sorted(counts) if are_classes else []


def _find_keys(answers: Sequence[str | None]) -> list[str]:
    keys = Counter[str]()
    for answer in answers[:_ROWS_MEASURED]:
        try:
            value = json.loads(answer or "")
        except ValueError:
            continue
        objects = value if isinstance(value, list) else [value]
        keys.update(key for each in objects if isinstance(each, dict) for key in each)
    return list(keys)[: _MOST_NUMBERED_LABELS * 4]
