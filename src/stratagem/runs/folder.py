"""A run's folder, and what a later command takes from it."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stratagem.core.config import differences, flatten, parse
from stratagem.core.errors import StratagemError
from stratagem.core.files import read_json, write_json, write_text
from stratagem.core.prompts import PromptFormat

if TYPE_CHECKING:
    from stratagem.runs.recipe import Recipe

FORMAT = 1

_PACKAGES = ("stratagem", "torch", "transformers", "tokenizers", "math-verify", "datasets")
# These change how the work is done, and not what is computed.
_FREE_KEYS = (
    *("engine.device", "engine.max_rows", "engine.cache_gb", "engine.trust_remote_code"),
    *(".micro_batch_tokens", ".gradient_checkpointing", ".checkpoint_every"),
)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.recipe = path / "recipe.toml"
        self.library = path / "library.toml"
        self._summary = path / "summary.json"

    @property
    def exists(self) -> bool:
        return self._summary.is_file() and "recipe" in self.summary()

    def summary(self) -> dict[str, Any]:
        return read_json(self._summary, FORMAT)

    def check(self, recipe: "Recipe", data: Mapping[str, Any]) -> None:
        """Refuse to mix this recipe's work with another's, or with a stranger's files."""
        if not self.exists:
            ours = self.path.is_dir() and all(p.name[0] == "." for p in self.path.iterdir())
            if self.path.exists() and not ours:
                raise StratagemError(
                    f"{self.path} exists and is not a run folder. Choose a new or empty folder."
                )
            return
        stored = recipe.stored(self._stored(), str(self._summary))
        started = [name for name in stored.stages if self._started(name)]
        if not started:
            return
        before, after = (_binding(each.document(), started) for each in (stored, recipe))
        if changed := differences(before, after):
            raise StratagemError(
                f"{self.path} holds a run of another recipe: {changed}. Choose another --out "
                "folder, or go back to the old value to resume."
            )
        known = flatten(self.summary()["data"])
        for key, value in flatten(data).items():
            if key.endswith(".fingerprint") and known.get(key, value) != value:
                raise StratagemError(
                    f"The problems of data.{key.partition('.')[0]} have changed since the run in "
                    f"{self.path} began. Choose another --out folder, or put the old data back."
                )

    def begin(self, recipe: "Recipe", data: Mapping[str, Any]) -> None:
        versions = {name: version(name) for name in _PACKAGES}
        versions["python"] = platform.python_version()
        summary = {"format": FORMAT, "versions": versions, "stages": {}}
        summary = self.summary() if self.exists else summary
        write_json(self._summary, summary | {"data": data, "recipe": recipe.document()})
        write_text(self.recipe, recipe.toml())

    def finish_stage(self, name: str, results: Mapping[str, Any]) -> None:
        summary = self.summary()
        summary["stages"][name] = results
        write_json(self._summary, summary)

    def trained_model(self) -> Path | None:
        trained = [each["model"] for each in self.summary()["stages"].values() if "model" in each]
        return self.path / trained[-1] if trained else None

    def last_evaluation(self) -> Path:
        names = [n for n, results in self.summary()["stages"].items() if results["kind"] == "eval"]
        if not names:
            raise StratagemError(
                f"The run in {self.path} has finished no evaluation stage. Resume it, or use "
                "`stratagem eval --out DIR`."
            )
        return self.path / names[-1]

    def origin(self) -> "Origin":
        recipe, trained = self._stored(), self.trained_model()
        done = self.summary()["stages"]
        for name, stage in recipe["stages"].items():
            if stage["kind"] == "rl" and name not in done:
                raise StratagemError(
                    f"The run in {self.path} has not finished its stage '{name}'. Resume it "
                    "with the command that began it."
                )
        return Origin(
            weights=str(trained) if trained else find_origin(recipe["model"]).weights,
            prompt=parse(PromptFormat, recipe["prompt"], str(self._summary), "prompt"),
            library=self.library if self.library.is_file() else None,
        )

    def _stored(self) -> dict[str, Any]:
        """Not from recipe.toml, which a user may edit and run again."""
        return dict(self.summary()["recipe"])

    def _started(self, stage: str) -> bool:
        """Whether the stage has work that a changed recipe would spoil. A search's journal notices
        changes by itself, and RL steps count only from the first checkpoint."""
        folder = self.path / stage
        work = [*folder.glob("checkpoints/step-*"), *folder.glob("samples.jsonl")]
        return bool(work) or stage in self.summary()["stages"]


def _binding(recipe: Mapping[str, Any], started: list[str]) -> dict[str, Any]:
    """The keys that finished work depends on."""
    stages = dict(list(recipe["stages"].items())[: len(started)])
    keys = flatten({**recipe, "stages": stages}) | {"the order of stages": list(stages)}
    return {key: value for key, value in keys.items() if not key.endswith(_FREE_KEYS)}


@dataclass(frozen=True, slots=True)
class Origin:
    """What `model` names: weights and, from a run folder, their prompt format and library."""

    weights: str
    prompt: PromptFormat = field(default_factory=PromptFormat)
    library: Path | None = None

    def prompt_with(self, chosen: PromptFormat) -> PromptFormat:
        return self.prompt.but(**chosen.model_dump(exclude_unset=True))


def find_origin(model: str) -> Origin:
    path = Path(model).expanduser()
    folder = RunFolder(path)
    if folder.exists:
        return folder.origin()
    return Origin(str(path) if path.is_dir() else model)
