"""A grid file, and the runs that it stands for."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import Field, NonNegativeInt, model_validator

from stratagem.core.config import Config, OneOrMore, flatten, parse
from stratagem.core.errors import suggest
from stratagem.core.files import read_toml
from stratagem.core.formats import FORMAT

Keys = dict[str, Any]
"""Recipe keys with their values, as `--set` takes them."""


class Arm(Config):
    like: str | None = None
    """An earlier arm, whose keys and tuned values this one starts from."""
    set: Keys = Field(default_factory=dict)
    tune: tuple[Keys, ...] | None = None
    """In place of the grid's. An arm that is like another is tuned only if it has its own."""
    seeds: tuple[NonNegativeInt, ...] | None = None
    """In place of the grid's."""


class Cell(NamedTuple):
    """One run of a grid: its folder, recipe and overrides."""

    folder: Path
    recipe: str
    keys: Keys


class Grid(Config):
    format: int = FORMAT
    recipe: str
    """A shipped recipe's name, or a file, which is looked for beside the grid first."""
    seeds: OneOrMore[NonNegativeInt] = (0, 1, 2)
    set: Keys = Field(default_factory=dict)
    tune: tuple[Keys, ...] = ()
    """Candidates. An arm runs each under the first seed, and keeps the one that validates best."""
    baseline: OneOrMore[str] | None = None
    """What the others are compared with: `ARM`, `ARM/STAGE` or `ARM/STAGE/SETTING`."""
    keep_weights: bool = True
    """If false, a run's checkpoints and models are deleted once it has finished."""
    arms: dict[str, Arm] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_arms(self) -> Self:
        earlier: list[str] = []
        for name, arm in self.arms.items():
            if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
                raise ValueError(f"the arm's name '{name}' may hold only a-z, 0-9, _ and -.")
            if arm.like and arm.like not in earlier:
                raise ValueError(f"arms.{name}.like names no earlier arm. Put '{arm.like}' first.")
            earlier.append(name)
        efforts = {name: count for name in self.arms if (count := len(self.candidates(name)))}
        if len({*efforts.values()}) > 1:
            listed = ", ".join(f"{name} has {count}" for name, count in efforts.items())
            raise ValueError(f"arms are not tuned alike: {listed}. Give each as many candidates.")
        for arm_name in (name.partition("/")[0] for name in self.baseline or ()):
            if arm_name not in self.arms:
                raise ValueError(f"baseline names no arm. {suggest(arm_name, self.arms)}")
        return self

    def candidates(self, name: str) -> list[Keys]:
        arm = self.arms[name]
        inherited = () if arm.like else self.tune
        return [flatten(each) for each in (inherited if arm.tune is None else arm.tune)]

    def seeds_of(self, name: str) -> list[int]:
        own = self.arms[name].seeds
        return list(dict.fromkeys(self.seeds if own is None else own))

    def keys(self, name: str, chosen: Mapping[str, Keys]) -> list[tuple[str, Any]]:
        """An arm's overrides, in order. `chosen` has the tuned arms' best candidates."""
        arm = self.arms[name]
        inherited = self.keys(arm.like, chosen) if arm.like else flatten(self.set).items()
        return [*inherited, *flatten(arm.set).items(), *chosen.get(name, {}).items()]


def load_grid(path: Path) -> Grid:
    grid = parse(Grid, read_toml(path, FORMAT), f"Grid {path}")
    beside = path.parent / grid.recipe
    return grid.but(recipe=str(beside)) if beside.is_file() else grid


def for_seed(keys: list[tuple[str, Any]], seed: int) -> Keys:
    """The overrides for one seed. `{seed}` is filled in, and `default` removes a key."""
    applied: Keys = {}
    for key, value in keys:
        # Moved to the end, so that a stage that is taken out does not come back in part.
        applied.pop(key, None)
        if isinstance(value, str):
            value = None if value == "default" else value.replace("{seed}", str(seed))
        if value is None:
            applied = {k: v for k, v in applied.items() if not k.startswith(f"{key}.")}
        applied[key] = value
    return applied | {"seed": seed}
