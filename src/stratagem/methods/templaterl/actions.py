"""Actions: short first-person prompts that steer one step of a response."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from stratagem.core.config import Config
from stratagem.core.errors import StratagemError, suggest
from stratagem.core.plugins import load_plugin
from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.core.trajectory import Span, Trajectory
from stratagem.methods.plain import Plain
from stratagem.methods.templaterl.slots import fill_slots
from stratagem.methods.writer import Writer

_OPEN_NUMBER = re.compile(r"\d[.,/]?\Z")
_NUMBER_GOES_ON = re.compile(r"\d[\d.,/]|[.,/]\d")
_MOST_CONTINUATIONS = 12


class Action(Config):
    prompt: str
    """Injected into the response, on a new line. `<number 2>` stands for the question's second
    number, `<term 2>` for that with the sign before it, and `<last number>` for the last one in the
    response. Where one has no value, the action is skipped."""
    max_tokens: int = Field(default=256, ge=1)
    """The cap on the step that follows the prompt."""
    stop: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    """Text that ends the step, as an end-of-turn token does."""
    can_open: bool = True
    """Whether it may come first."""
    ends: bool = False
    """Whether nothing may follow it."""
    after: tuple[str, ...] | None = None
    """The actions that it may follow; any by default. With none, it can only come first."""
    keywords: tuple[Annotated[str, Field(min_length=1)], ...] | None = None
    """Words by which mining knows it in free text. The five default names have their own."""


DEFAULT_ACTIONS = {
    "DC": Action(prompt="I will split this into smaller questions and answer each. First,"),
    "SR": Action(prompt="Let me check my work so far.", max_tokens=192, can_open=False),
    "SA": Action(prompt="I will note what is given and what is asked.", max_tokens=192),
    "OST": Action(prompt="My next step is to", max_tokens=128, stop=("\n\n",)),
    "CoT": Action(prompt="Now I will reason through to the answer.", max_tokens=1500, ends=True),
}


def _check(actions: dict[str, Action]) -> dict[str, Action]:
    for name, action in actions.items():
        for other in action.after or ():
            if other not in actions:
                raise ValueError(f"{name}.after names no action. {suggest(other, actions)}")
        if not re.fullmatch(r"[\w-]+", name):
            raise ValueError(f"the name '{name}' may hold only letters, digits, _ and -.")
    if not any(action.can_open for action in actions.values()):
        raise ValueError("no action can come first. Add one with can_open = true.")
    return actions


def _from_plugin(value: Any) -> Any:
    try:
        found = load_plugin(value, "action set") if isinstance(value, str) else value
    except StratagemError as error:
        raise ValueError(str(error)) from error
    return found() if callable(found) else found


ActionSet = Annotated[dict[str, Action], AfterValidator(_check)]
# Recipes may name code; a library file, which people pass around, may not.
ActionSetOrPlugin = Annotated[ActionSet, BeforeValidator(_from_plugin)]


def allowed_next(actions: Mapping[str, Action], taken: Sequence[str]) -> list[str]:
    if not taken:
        return [name for name, action in actions.items() if action.can_open]
    if actions[last := taken[-1]].ends:
        return []
    return [name for name, each in actions.items() if each.after is None or last in each.after]


def explain_invalid(actions: Mapping[str, Action], sequence: Sequence[str]) -> str | None:
    for at, name in enumerate(sequence):
        if name not in actions:
            return f"there is no action '{name}'. {suggest(name, actions)}"
        if name not in allowed_next(actions, sequence[:at]):
            if at == 0:
                return f"{name} cannot come first. Move it, or set can_open = true on it."
            if actions[last := sequence[at - 1]].ends:
                return f"nothing can follow {last}. Move it, or set ends = false on it."
            return f"{name} cannot follow {last}. Move it, or add {last} to its `after`."
    return None


async def act(
    writer: Writer, trajectory: Trajectory, name: str, action: Action, seed: int
) -> Trajectory:
    """Inject an action's prompt, and sample its step. A thinking model does both in its thought.

    A step that stops before its first word goes on, and one that stops inside a number finishes it.
    The spans come back unchanged if no tokens are left, or if the model writes no step.
    """
    begun = writer.in_thought(trajectory)
    written, stop = begun.response, action.stop
    if begun.marks and begun.thinking and not action.ends:
        stop = (*stop, begun.marks.close)
    prompt = fill_slots(action.prompt, trajectory.problem.question, written)
    if prompt is None:
        return trajectory
    new_line = "\n" if prompt and written and not written.endswith("\n") else ""
    step = partial(writer.step, stop=stop, action=name)
    stepped = await step(begun, seed, prompt=new_line + prompt, max_tokens=action.max_tokens)
    if stepped.spans == begun.spans:
        return replace(trajectory, truncated=True)
    for extra in range(_MOST_CONTINUATIONS):
        last = stepped.spans[-1]
        blank = last.finish == "stop" and not last.text.strip()
        wanted = action.max_tokens - len(last.ids) if blank else int(_may_end_inside_number(last))
        if last.logprobs is None or min(wanted, writer.room(stepped)) <= 0:
            break
        longer = await step(stepped, derive_seed(seed, "more", extra), max_tokens=wanted)
        more = longer.spans[-1]
        if not blank:
            if not _NUMBER_GOES_ON.match(last.text[-1] + more.text):
                break
            longer, more = stepped, replace(more, finish=last.finish)
        stepped = replace(longer, spans=(*stepped.spans[:-1], last.joined(more)))
    last = stepped.spans[-1]
    return stepped if last.text.strip() or last.reasoning or last.finish == "length" else trajectory


def _may_end_inside_number(step: Span) -> bool:
    return step.finish != "eos" and bool(_OPEN_NUMBER.search(step.text))


async def follow_actions(
    writer: Writer, problem: Problem, actions: Mapping[str, Action], names: Sequence[str], seed: int
) -> Trajectory:
    """Inject each action's prompt in turn, and sample the step after it (TemplateRL, Eq. 8).
    Without any, the rollout is unguided."""
    if not names:
        return await Plain(writer).rollout(problem, 0, seed)
    trajectory = replace(writer.start(problem), template=">".join(names))
    for name in names:
        trajectory = await act(writer, trajectory, name, actions[name], seed)
    return await writer.finish(await writer.conclude(trajectory, seed), seed)
