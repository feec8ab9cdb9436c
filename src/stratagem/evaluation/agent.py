"""Playing an episode. Each turn is a problem, which any strategy can answer with an action."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from string import ascii_uppercase
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.core.wording import worded
from stratagem.data.generators.episodes import SUCCESS, Episode
from stratagem.evaluation.config import Setting
from stratagem.evaluation.sample import find_ending
from stratagem.strategies import STRATEGIES, Attempt, Tools

_ACTIONS_RECALLED = 8


async def play_episode(
    episode: Episode, setting: Setting, tools: Tools, seed: int
) -> dict[str, Any]:
    """Play one episode. An invalid action uses up its turn, and does not step the environment."""
    spent = {name: Counter[str]() for name in ("tokens", "prompt_tokens", "fallbacks")}
    taken: list[str | None] = []
    written, won = [], False
    with closing(episode.open()) as world:
        seen, info = world.reset(seed=episode.seed)
        while len(taken) < episode.steps:
            options = _options(world, info, episode)
            problem = _turn(_text(seen, episode), options, taken)
            attempt = Attempt(
                problem, tools, setting.config, setting.budget, derive_seed(seed, len(taken))
            )
            vote, chosen = attempt.decide(await STRATEGIES[setting.strategy].write(attempt))
            written.append(chosen)
            for total, more in zip(
                spent.values(), (attempt.written, attempt.read, attempt.fallbacks), strict=True
            ):
                total.update(more)
            taken.append(name := _named(vote.answer, problem, options))
            if name is None:
                continue
            seen, reward, terminated, truncated, info = world.step(
                options[name] if options else name
            )
            won = bool(info.get("is_success", info.get("won", terminated and reward > 0)))
            if terminated or truncated:
                break
    return {
        "answer": SUCCESS if won else "failure",
        "status": "correct" if won else "wrong",
        **{name: dict(total) for name, total in spent.items()},
        "plan": None,
        "turns": len(taken),
        "invalid": taken.count(None),
        "actions": taken,
        "endings": [find_ending(trajectory) for trajectory in written],
        "trajectories": [trajectory.record() for trajectory in written],
    }


def _options(world: Any, info: Mapping[str, Any], episode: Episode) -> dict[str, Any]:
    """Each action's name, and what the environment takes for it. Empty where any text will do."""
    from gymnasium import spaces

    if commands := info.get("admissible_commands"):
        return {command: command for command in commands}
    if isinstance(world.action_space, spaces.Text):
        return {}
    if isinstance(world.action_space, spaces.Discrete) and world.has_wrapper_attr(
        "get_action_meanings"
    ):
        names = world.get_wrapper_attr("get_action_meanings")()
        return {name: int(world.action_space.start) + at for at, name in enumerate(names)}
    raise StratagemError(
        f"The actions of '{episode.environment}' have no names. Give it get_action_meanings(), "
        "a Text action space, or admissible_commands in its info."
    )


def _text(seen: Any, episode: Episode) -> str:
    parts = list(seen.values()) if isinstance(seen, Mapping) else [seen]
    if not (texts := [part for part in parts if isinstance(part, str)]):
        raise StratagemError(
            f"'{episode.environment}' gives no text to observe. Wrap it so that it does."
        )
    return "\n".join(texts)


def _turn(observation: str, options: Mapping[str, Any], taken: Sequence[str | None]) -> Problem:
    recent = ", ".join(name or "(not an action)" for name in taken[-_ACTIONS_RECALLED:])
    lettered = len(options) <= len(ascii_uppercase)
    ask = "Which action do you take?" + ("" if lettered else f" Choose from: {', '.join(options)}.")
    history = f"Your last actions: {recent}." if taken else "This is your first turn."
    question = worded("turn", history=history, observation=observation, ask=ask)
    return Problem(
        id=str(len(taken) + 1), question=question, choices=tuple(options) if lettered else ()
    )


def _named(answer: str | None, problem: Problem, options: Mapping[str, Any]) -> str | None:
    if answer is None or not options:
        return answer
    if problem.choices:
        return dict(zip(ascii_uppercase, problem.choices, strict=False)).get(answer)
    return {name.casefold(): name for name in options}.get(answer.strip().casefold())
