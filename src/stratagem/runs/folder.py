"""A run's folder, and what a later command takes from it."""

import logging
import platform
import shutil
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stratagem.core import dates
from stratagem.core.config import differences, flatten
from stratagem.core.errors import StratagemError
from stratagem.core.files import check_holds_weights, read_json, write_json, write_text
from stratagem.core.prompts import PromptFormat
from stratagem.core.version import installed_version

if TYPE_CHECKING:
    from stratagem.runs.recipe import Recipe

logger = logging.getLogger(__name__)

FORMAT = 1
TRAINING_KINDS = ("sft", "rl")

_PACKAGES = ("stratagem", "torch", "transformers", "tokenizers", "math-verify", "datasets")
# These change how the work is done, and not what is computed.
_FREE_KEYS = (
    *("engine.device", "engine.max_rows", "engine.cache_gb", "engine.trust_remote_code"),
    *("engine.sampler", "vllm.servers", "vllm.weights", "vllm.memory", "vllm.timeout", "trackers"),
    *("vllm.context", ".keep", ".final_checkpoints", ".reward_timeout"),
    *(".micro_batch_tokens", ".gradient_checkpointing", ".checkpoint_every", ".logged_problems"),
)
_LENGTHS = ("steps", "epochs", "tokens")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.recipe = path / "recipe.toml"
        self.library = path / "library.toml"
        # No stage can have this name.
        self.base_model = path / "base.model"
        self._summary = path / "summary.json"

    @property
    def exists(self) -> bool:
        return self._summary.is_file() and "recipe" in self.summary()

    def summary(self) -> dict[str, Any]:
        return read_json(self._summary, FORMAT)

    def audits(self) -> dict[str, Any]:
        """What the run's data was when it began; nothing for a new run."""
        return dict(self.summary()["data"]) if self.exists else {}

    def date(self) -> str:
        """The date on which the run began."""
        return str((self.summary() if self.exists else {}).get("date", dates.today()))

    def finished(self, recipe: "Recipe") -> list[str]:
        """The stages that are done, and that `recipe` does not extend."""
        done, grown = (self.summary()["stages"], self._grown(recipe)) if self.exists else ((), None)
        return [name for name in takewhile(lambda n: n != grown, recipe.stages) if name in done]

    def has_work(self) -> bool:
        return self.exists and any(map(self._started, self._stored()["stages"]))

    def check_is_ours(self) -> None:
        check_holds_weights(self.path)
        names = (p.name for p in self.path.glob("*") if p != self.base_model)
        is_new = self.path.is_dir() and all(name[0] == "." for name in names)
        if self.path.exists() and not (is_new or self.exists):
            raise StratagemError(
                f"{self.path} exists and is not a run folder. Choose a new or empty folder."
            )

    def check(self, recipe: "Recipe", data: Mapping[str, Any]) -> None:
        """Raise if the folder holds another recipe's work, or files that are not a run's."""
        self.check_is_ours()
        if not self.exists:
            return
        stored = recipe.stored(self._stored(), str(self._summary))
        started = [name for name in stored.stages if self._started(name)]
        if not started:
            return
        grown = self._grown(recipe)
        if grown:
            started = started[: started.index(grown) + 1]
            if not any((self.path / grown).glob("checkpoints/step-*")):
                raise StratagemError(
                    f"The stage '{grown}' cannot go on, as its checkpoints are gone. Start a new "
                    f"run from its weights with --set model={self.path}."
                )
        before, after = (_binding(each.document(), started, grown) for each in (stored, recipe))
        if changed := differences(before, after):
            raise StratagemError(
                f"{self.path} holds a run of another recipe: {changed}. Choose another --out "
                "folder, or go back to the old value to resume."
            )
        known = flatten(self.summary()["data"])
        for key, value in flatten(data).items():
            unused = key.startswith("stages.") and key.split(".")[1] not in started
            if key.endswith(".fingerprint") and known.get(key, value) != value and not unused:
                raise StratagemError(
                    f"The problems of {_data_key(key)} have changed since the run in "
                    f"{self.path} began. Choose another --out folder, or put the old data back."
                )

    def begin(self, recipe: "Recipe", data: Mapping[str, Any], model: Mapping[str, Any]) -> None:
        """`model` identifies the first weights: by a hub commit, or by a folder and checksums."""
        versions = {name: installed_version(name) for name in _PACKAGES}
        versions["python"] = platform.python_version()
        summary = {"format": FORMAT, "versions": versions, "stages": {}}
        if self.exists:
            summary = self.summary()
            if grown := self._grown(recipe):
                self._reopen(grown, summary)
        summary = {k: v for k, v in summary.items() if not k.startswith("model_")} | dict(model)
        summary.setdefault("date", dates.today())
        write_json(self._summary, summary | {"data": data, "recipe": recipe.document()})
        write_text(self.recipe, recipe.toml())

    def finish_stage(self, name: str, results: Mapping[str, Any]) -> None:
        summary = self.summary()
        summary["stages"][name] = results
        write_json(self._summary, summary)

    def copy_to(self, path: Path, without: Sequence[str]) -> None:
        """Copy the run atomically to `path`, leaving the stages `without` still to do."""
        draft, summary = RunFolder(path.with_name(f".{path.name}.copy")), self.summary()
        shutil.rmtree(draft.path, ignore_errors=True)
        shutil.copytree(self.path, draft.path)
        for name in without:
            shutil.rmtree(draft.path / name)
            del summary["stages"][name]
        write_json(draft._summary, summary)
        draft.path.rename(path)

    def drop_weights(self) -> None:
        for name, stage in self.summary()["stages"].items():
            parts = ("checkpoints", "model", "adapter", "best")
            for part in parts * (stage["kind"] in TRAINING_KINDS):
                shutil.rmtree(self.path / name / part, ignore_errors=True)

    def trained_model(self) -> Path | None:
        trained = [each["model"] for each in self.summary()["stages"].values() if "model" in each]
        return self.path / trained[-1] if trained else None

    def taught(self, prompt: PromptFormat) -> PromptFormat:
        """`prompt`, with `plans` set as the last training stage left it."""
        stated = [each["plans"] for each in self.summary()["stages"].values() if "plans" in each]
        return prompt.but(plans=stated[-1]) if stated else prompt

    def examples(self, whole: bool = False) -> Path | None:
        """The last synthesis stage's examples file; with `whole`, the last that has executions."""
        stages = [each for each in self.summary()["stages"].values() if "examples" in each]
        stages = [each for each in stages if not (whole and each["mode"] == "plans_only")]
        return self.path / stages[-1]["examples"] if stages else None

    def search(self) -> Path | None:
        """The journal of the last library stage that is done. It is absent if none searched."""
        names = [n for n, each in self.summary()["stages"].items() if each["kind"] == "library"]
        return self.path / names[-1] / "search.jsonl" if names else None

    def rollouts(self) -> list[Path]:
        """The journals of the RL stages that are done, in order."""
        names = [n for n, each in self.summary()["stages"].items() if each["kind"] == "rl"]
        return [self.path / name / "trajectories.jsonl" for name in names]

    def scorer(self) -> Path | None:
        """The last scorer's file, unless a later stage changed the weights that it reads."""
        stages = [s for s in self.summary()["stages"].values() if "scorer" in s or "model" in s]
        return self.path / stages[-1]["scorer"] if stages and "scorer" in stages[-1] else None

    def last_evaluation(self) -> Path:
        names = [n for n, results in self.summary()["stages"].items() if results["kind"] == "eval"]
        if not names:
            raise StratagemError(
                f"The run in {self.path} has finished no evaluation stage. Resume it, or use "
                "`stratagem eval --out DIR`."
            )
        return self.path / names[-1]

    def _stored(self) -> dict[str, Any]:
        """The recipe in summary.json. A user may have edited recipe.toml to run it again."""
        return dict(self.summary()["recipe"])

    def _grown(self, recipe: "Recipe") -> str | None:
        """The first training stage under way or done that `recipe` makes longer."""
        tables = recipe.document()["stages"]
        for name, old in self._stored()["stages"].items():
            new = tables.get(name, {})
            changes = [new.get(unit, 0) - old[unit] for unit in _LENGTHS if unit in old]
            if changes and min(changes) >= 0 < max(changes) and self._started(name):
                return str(name)
        return None

    def _reopen(self, stage: str, summary: dict[str, Any]) -> None:
        """Reopen a stage to train it further. Later stages used its old weights, so move aside."""
        names = list(summary["recipe"]["stages"])
        later = [name for name in names[names.index(stage) + 1 :] if (self.path / name).exists()]
        if later:
            aside = self.path / f"superseded.{len(list(self.path.glob('superseded.*'))) + 1}"
            aside.mkdir()
            for kept in filter(Path.exists, (self._summary, self.library)):
                shutil.copy(kept, aside)
            for name in later:
                (self.path / name).rename(aside / name)
            logger.info("The stages after '%s' will run again; their work is in %s.", stage, aside)
        for name in names[names.index(stage) :]:
            summary["stages"].pop(name, None)

    def _started(self, stage: str) -> bool:
        """Whether the stage has work that a changed recipe would spoil. The journals of search and
        synthesis notice changes by themselves, and steps count only from the first checkpoint."""
        folder = self.path / stage
        work = [*folder.glob("checkpoints/step-*"), *folder.glob("samples*.jsonl")]
        return bool(work) or stage in self.summary()["stages"]


def _data_key(key: str) -> str:
    parts = key.split(".")
    return ".".join(parts[:3]) if parts[0] == "stages" else f"data.{parts[0]}"


def _binding(recipe: Mapping[str, Any], started: list[str], grown: str | None) -> dict[str, Any]:
    """The keys that finished work depends on."""
    stages = dict(list(recipe["stages"].items())[: len(started)])
    keys = flatten({**recipe, "stages": stages}) | {"the order of stages": list(stages)}
    free = (*_FREE_KEYS, *(f"stages.{grown}.{unit}" for unit in _LENGTHS))
    return {key: value for key, value in keys.items() if not key.endswith(free)}
