"""Anchors against forgetting: the first model's own replies to prompts outside the task, which are
trained on beside the task's rollouts."""

import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from random import Random

from stratagem.core.problem import BOXED_INSTRUCTION, Problem
from stratagem.methods.kinds import find_nearest

_QUESTIONS_COMPARED = 200


def choose_anchors(task: Sequence[Problem], count: int, seed: int) -> list[Problem]:
    """A third are the shipped prompts that are worded most like the task's, where a new habit would
    spread first. The rest are drawn at random."""
    pool = _read_pool()
    questions = [problem.question for problem in task[:_QUESTIONS_COMPARED]]
    nearest = find_nearest(questions, [each.question for each in pool], count=3)
    near = [at for at, _ in Counter(at for row in nearest for at in row).most_common(count // 3)]
    others = Random(seed).sample(range(len(pool)), len(pool))
    chosen = list(dict.fromkeys([*near, *others]))[:count]
    # Every third is asked in the task's own words, so that those do not set off the habit either.
    return [
        replace(pool[at], instruction=None) if number % 3 == 2 else pool[at]
        for number, at in enumerate(chosen)
    ]


def _read_pool() -> list[Problem]:
    shipped = tomllib.loads(files(__package__).joinpath("anchors.toml").read_text("utf-8"))
    boxed = [
        Problem(id="", question=text, instruction=BOXED_INSTRUCTION) for text in shipped["problems"]
    ]
    boxed += [
        Problem(id="", question=question, choices=tuple(options), instruction=BOXED_INSTRUCTION)
        for question, *options in shipped["choices"]
    ]
    chats = [Problem(id="", question=text, instruction="") for text in shipped["chats"]]
    return [replace(each, id=f"anchor-{at}") for at, each in enumerate([*boxed, *chats], 1)]
