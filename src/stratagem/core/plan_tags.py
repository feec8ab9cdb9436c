"""The tags around a plan and its execution, with which a model trained on plans opens a reply."""

import re

from stratagem.core.prompts import Prompter
from stratagem.core.trajectory import Trajectory

TAGS = OPEN_PLAN, CLOSE_PLAN, OPEN_EXECUTION, CLOSE_EXECUTION = (
    "<EXPLORATION>",
    "</EXPLORATION>",
    "<EXECUTION>",
    "</EXECUTION>",
)
ANY_TAG = re.compile("|".join(TAGS))


def has_tags(text: str) -> bool:
    return bool(ANY_TAG.search(text))


def knows_plans(prompter: Prompter) -> bool:
    stated = prompter.format.plans
    return prompter.added_tokens.issuperset(TAGS) if stated is None else stated


def in_plan(begun: Trajectory) -> bool:
    """Whether the chat template or the prefill has written the first tag."""
    return begun.spans[0].text.rstrip().endswith(OPEN_PLAN) or OPEN_PLAN in begun.response


def open_plan(begun: Trajectory, prompter: Prompter) -> Trajectory:
    """Inject the first tag, after closing a thinking model's thought."""
    if in_plan(begun):
        return begun
    return prompter.past_thought(begun).extended(prompter.inject(OPEN_PLAN, "cue"))
