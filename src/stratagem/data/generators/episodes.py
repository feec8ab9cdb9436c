"""Gymnasium environments as a source: each seeded episode is a problem with one tool, `act`."""

import weakref
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from stratagem.core.config import Config, parse
from stratagem.core.errors import StratagemError
from stratagem.core.plugins import require, search_current_folder
from stratagem.core.problem import Problem
from stratagem.core.wording import worded
from stratagem.data.tool_options import ToolOptions, with_tools

_MOST_EPISODES = 100_000
_BABYAI_TASKS = {
    "goto": "BabyAI-GoToLocal-v0",
    "pickup": "BabyAI-PickupLoc-v0",
    "open": "BabyAI-OpenDoor-v0",
    "putnext": "BabyAI-PutNextLocal-v0",
}


class _Options(Config):
    count: int = Field(default=50, ge=1, le=_MOST_EPISODES)
    steps: int = Field(default=64, ge=1, le=1000)
    split: Literal["test", "train"] = "test"


class _BabyAIOptions(_Options):
    task: Literal["goto", "pickup", "open", "putnext"] = "goto"


class GymEnvironment:
    """A Gymnasium environment with text observations, in the form that `::env=` takes."""

    def reset(self, environment: str, seed: int, steps: int, **_: Any) -> str:
        self._name, self._steps_left, self._world = environment, steps, _make(environment)
        weakref.finalize(self, self._world.close)
        self._won = self.done = False
        seen = self._observe(*self._world.reset(seed=seed))
        return seen + f"\nActions: {', '.join(self._actions)}." * bool(self._actions)

    def act(self, action: str) -> str:
        """Take one action, and see what follows.

        Args:
            action: The action's name.
        """
        if self.done:
            return "The game is over."
        self._steps_left -= 1
        self.done, known = not self._steps_left, self._actions
        by_name = {name.casefold(): each for name, each in known.items()}
        if known and action.strip().casefold() not in by_name:
            raise ValueError(f"choose from: {', '.join(known)}")
        taken = by_name[action.strip().casefold()] if known else action
        seen, reward, terminated, truncated, info = self._world.step(taken)
        self._won = bool(info.get("is_success", info.get("won", terminated and reward > 0)))
        self.done |= bool(terminated or truncated)
        text = self._observe(seen, info)
        return text + f"\nActions: {', '.join(self._actions)}." * (self._actions != known)

    def get_reward(self) -> float:
        return float(self._won)

    def _observe(self, seen: Any, info: Mapping[str, Any]) -> str:
        self._actions = self._name_actions(info)
        parts = list(seen.values()) if isinstance(seen, Mapping) else [seen]
        if not (texts := [part for part in parts if isinstance(part, str)]):
            raise StratagemError(
                f"'{self._name}' gives no text to observe. Wrap it so that it does."
            )
        return "\n".join(texts)

    def _name_actions(self, info: Mapping[str, Any]) -> dict[str, Any]:
        """Each action's name, and what the world takes for it. Empty where any text will do."""
        from gymnasium import spaces

        world, space = self._world, self._world.action_space
        if commands := info.get("admissible_commands"):
            return {command: command for command in commands}
        if isinstance(space, spaces.Text):
            return {}
        if isinstance(space, spaces.Discrete) and world.has_wrapper_attr("get_action_meanings"):
            names = world.get_wrapper_attr("get_action_meanings")()
            return {name: int(space.start) + at for at, name in enumerate(names)}
        raise StratagemError(
            f"The actions of '{self._name}' have no names. Give it get_action_meanings(), a Text "
            "action space, or admissible_commands in its info."
        )


def episodes(name: str, given: Mapping[str, Any]) -> list[Problem]:
    """One problem for each episode. Their seeds are fixed, so every model gets the same."""
    require("gymnasium", "agents", "An environment")
    options = parse(_BabyAIOptions if name == "babyai" else _Options, given, name)
    environment = name.removeprefix("env/")
    if isinstance(options, _BabyAIOptions):
        environment = _BABYAI_TASKS[options.task]
    first = _MOST_EPISODES * (options.split == "train")
    problems = [
        Problem(
            id=str(seed),
            question=worded("game", steps=options.steps),
            place=f"{name}, episode {seed}",
            columns={"environment": environment, "seed": seed, "steps": options.steps},
        )
        for seed in range(first, first + options.count)
    ]
    return with_tools(problems, ToolOptions(env=GymEnvironment, max_turns=options.steps))


def _make(environment: str) -> Any:
    import gymnasium

    # `module:id` names a module that registers it.
    search_current_folder()
    try:
        if environment.startswith("BabyAI-"):
            require("minigrid", "agents", "BabyAI")
            from stratagem.data.generators.babyai import TextObservations

            return TextObservations(gymnasium.make(environment, disable_env_checker=True))
        return gymnasium.make(environment, disable_env_checker=True)
    except (gymnasium.error.Error, ImportError) as error:
        raise StratagemError(
            f"Cannot make the environment '{environment}': {error} Give a registered id, or "
            "env/module:id."
        ) from error
