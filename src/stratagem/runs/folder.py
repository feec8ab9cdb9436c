"""A run's folder, and what a later command takes from it."""

import logging
import platform
import shutil
from collections.abc import Mapping, Sequence, Set
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stratagem.core import dates
from stratagem.core.config import differences, flatten, parse
from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal, check_holds_weights, read_json, write_json, write_text
from stratagem.core.formats import FORMAT, migrate_summary
from stratagem.core.problem import Problem
from stratagem.core.prompts import PromptFormat
from stratagem.core.version import installed_version
from stratagem.evaluation.overlap import seen_key

if TYPE_CHECKING:
    from stratagem.runs.recipe import Recipe

logger = logging.getLogger(__name__)

_NEVER_TRAIN = ("library", "race", "synthesis", "scorer", "eval")

_PACKAGES = ("stratagem", "torch", "transformers", "tokenizers", "math-verify", "datasets")
# These change how the work is done, and not what is computed.
_FREE_KEYS = (
    *("engine.device", "engine.max_rows", "engine.cache_gb", "engine.trust_remote_code"),
    *("engine.sampler", "vllm.servers", "vllm.weights", "vllm.memory", "vllm.timeout", "trackers"),
    *("vllm.context", ".keep", ".final_checkpoints", ".reward_timeout"),
    *(".micro_batch_tokens", ".gradient_checkpointing", ".checkpoint_every", ".logged_problems"),
    # Data is known by its content.
    *("data.train", "data.validation", "data.eval", ".data", ".base_data", ".examples"),
)
_CODE_KEYS = (".method", ".loss", ".rewards")
_LENGTHS = ("steps", "epochs", "tokens")


def may_train(kind: str) -> bool:
    """Whether a stage of this kind, which may be a user's own, can change the run's model."""
    return kind not in _NEVER_TRAIN


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.recipe = path / "recipe.toml"
        self.library = path / "library.toml"
        # No stage can have this name.
        self.base_model = path / "base.model"
        self._summary, self._seen = path / "summary.json", path / "seen.json"

    @property
    def exists(self) -> bool:
        return self._summary.is_file() and "recipe" in self.summary()

    def summary(self) -> dict[str, Any]:
        return migrate_summary(read_json(self._summary, FORMAT))

    def date(self) -> str:
        """The date on which the run began."""
        return str((self.summary() if self.exists else {}).get("date", dates.today()))

    def finished(self, recipe: "Recipe") -> list[str]:
        """The stages that are done, and that `recipe` does not extend."""
        done, reopened = (
            (self.summary()["stages"], self._find_reopened(recipe)) if self.exists else ((), None)
        )
        return [name for name in takewhile(lambda n: n != reopened, recipe.stages) if name in done]

    def has_work(self) -> bool:
        return self.exists and any(map(self.has_started, self._stored()["stages"]))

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
        stored = self._stored_like(recipe)
        started = [name for name in stored["stages"] if self.has_started(name)]
        if not started:
            return
        reopened = self._find_reopened(recipe)
        if reopened:
            started = started[: started.index(reopened) + 1]
            if not any((self.path / reopened).glob("checkpoints/step-*")):
                raise StratagemError(
                    f"The stage '{reopened}' cannot go on, as its checkpoints are gone. Start a "
                    f"new run from its weights with --set model={self.path}."
                )
        before, after = (
            _binding_keys(each, started, reopened) for each in (stored, recipe.document())
        )
        if is_format_1 := "directory" not in (summary := self.summary()):
            # It stored no hash of a partial or a lambda, so there is nothing to compare one with.
            hashed = (key for key in after if key.endswith(_CODE_KEYS) and "#" in str(after[key]))
            before |= {key: after[key] for key in hashed}
        if changed := differences(before, after):
            raise StratagemError(
                f"{self.path} holds a run of another recipe: {changed}. Choose another --out "
                "folder, or go back to the old value to resume."
            )
        for key in _find_changed_data(summary["data"], data, started, is_format_1):
            raise StratagemError(
                f"The problems of {key} have changed since the run in {self.path} began. Choose "
                "another --out folder, or put the old data back."
            )

    def begin(self, recipe: "Recipe", data: Mapping[str, Any], model: Mapping[str, Any]) -> None:
        """`model` identifies the first weights: by a hub commit, or by a folder and checksums."""
        versions = {name: installed_version(name) for name in _PACKAGES}
        versions["python"] = platform.python_version()
        summary = {"format": FORMAT, "versions": versions, "stages": {}}
        if self.exists:
            summary = self.summary()
            if reopened := self._find_reopened(recipe):
                self._reopen(reopened, summary)
        summary = {k: v for k, v in summary.items() if not k.startswith("model_")} | dict(model)
        summary.setdefault("date", dates.today())
        summary.setdefault("directory", str(Path.cwd()))
        summary.pop("outcome", None)
        write_json(self._summary, summary | {"data": data, "recipe": recipe.document()})
        write_text(self.recipe, recipe.toml())

    def finish_stage(self, name: str, results: Mapping[str, Any]) -> None:
        summary = self.summary()
        summary["stages"][name] = results
        write_json(self._summary, summary)

    def keep_outcome(self, outcome: Mapping[str, Any] | None) -> None:
        if outcome:
            write_json(self._summary, self.summary() | {"outcome": outcome})

    def keep_seen(self, keys: Set[str]) -> None:
        write_json(self._seen, {"format": FORMAT, "problems": sorted(keys)})

    def seen(self) -> frozenset[str]:
        """The `seen_key` of each problem that the run's stages could learn from."""
        if self._seen.is_file():
            return frozenset(read_json(self._seen, FORMAT)["problems"])
        logged = (each for file in self.path.glob("*/trajectories.jsonl") for each in Journal(file))
        return frozenset(seen_key(Problem(id="", question=each["question"])) for each in logged)

    def copy_to(self, path: Path, without: Sequence[str]) -> None:
        """Copy the run atomically to `path`, leaving the stages `without` still to do."""
        draft, summary = RunFolder(path.with_name(f".{path.name}.copy")), self.summary()
        shutil.rmtree(draft.path, ignore_errors=True)
        shutil.copytree(self.path, draft.path)
        for name in without:
            shutil.rmtree(draft.path / name)
            del summary["stages"][name]
        summary.pop("outcome", None)
        write_json(draft._summary, summary)
        draft.path.rename(path)

    def drop_weights(self) -> None:
        for name, stage in self.summary()["stages"].items():
            parts = ("checkpoints", "model", "adapter", "rejected")
            for part in parts * ("model" in stage):
                shutil.rmtree(self.path / name / part, ignore_errors=True)

    def trained_model(self) -> Path | None:
        trained = [each["model"] for each in self.summary()["stages"].values() if "model" in each]
        return self.path / trained[-1] if trained else None

    def kept_stages(self) -> dict[str, dict[str, Any]]:
        """The results of the stages whose training is in the run's model, in order."""
        kept: dict[str, dict[str, Any]] = {}
        for name, results in self.summary()["stages"].items():
            if "model" in results and results.get("kept", "trained") == "trained":
                kept[name] = results
            elif results.get("kept") == "given":
                end = list(kept).index(results["back_to"]) + 1 if "back_to" in results else 0
                kept = dict(list(kept.items())[:end])
        return kept

    def prompt_after_training(self, prompt: PromptFormat) -> PromptFormat:
        """`prompt`, with `plans` set as the last training stage left it."""
        stated = [each["plans"] for each in self.summary()["stages"].values() if "plans" in each]
        return prompt.but(plans=stated[-1]) if stated else prompt

    def examples(self, whole: bool = False) -> Path | None:
        """The last synthesis stage's examples file; with `whole`, the last that has executions."""
        stages = [each for each in self.summary()["stages"].values() if "examples" in each]
        stages = [each for each in stages if not (whole and each.get("mode") == "plans_only")]
        return self.path / stages[-1]["examples"] if stages else None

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

    def _stored_like(self, recipe: "Recipe") -> dict[str, Any]:
        """The stored recipe, with the default of each key that has been added since."""
        stored, place = self._stored(), str(self._summary)
        stages = {
            name: parse(type(now), table, place) if now and now.kind == table["kind"] else None
            for name, table in stored["stages"].items()
            for now in [recipe.stages.get(name)]
        }
        whole = parse(type(recipe), stored | {"stages": recipe.stages}, place).document()
        tables = {n: s.document() if s else stored["stages"][n] for n, s in stages.items()}
        return whole | {"stages": tables}

    def _find_reopened(self, recipe: "Recipe") -> str | None:
        """The first training stage that has to go on: it is made longer, or it is done and the
        model that it hands on has to be chosen anew."""
        tables, done = recipe.document()["stages"], self.summary()["stages"]
        for name, old in self._stored()["stages"].items():
            new = tables.get(name, {})
            changes = [new.get(unit, 0) - old[unit] for unit in _LENGTHS if unit in old]
            if changes and min(changes) >= 0 < max(changes) and self.has_started(name):
                return str(name)
            # Only the run's last model is held against the one that it was given.
            no_longer_last = [name] != list(recipe.training)[-1:]
            judged_as_last = done.get(name, {}).get("kept") == "given"
            if name in done and new.get("keep", old.get("keep")) != old.get("keep"):
                return str(name)
            if judged_as_last and no_longer_last:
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
        shutil.rmtree(self.path / stage / "rejected", ignore_errors=True)
        for name in names[names.index(stage) :]:
            summary["stages"].pop(name, None)

    def has_started(self, stage: str) -> bool:
        """Whether the stage has work that a changed recipe would spoil. The journals of search and
        synthesis notice changes by themselves, and steps count only from the first checkpoint."""
        folder = self.path / stage
        work = [*folder.glob("checkpoints/step-*"), *folder.glob("samples*.jsonl")]
        return bool(work) or stage in self.summary()["stages"]


def _find_changed_data(
    before: Mapping[str, Any], now: Mapping[str, Any], started: Sequence[str], is_format_1: bool
) -> list[str]:
    """The recipe keys whose problems differ between two sets of audits."""

    def by_key(audits: Mapping[str, Any]) -> dict[str, list[Any]]:
        found = {f"data.{key}": [audits[key]] for key in ("train", "validation") if key in audits}
        found |= {"data.eval": list(audits["eval"].values())} if "eval" in audits else {}
        own = ((n, keys) for n, keys in audits.get("stages", {}).items() if n in started)
        return found | {
            f"stages.{n}.{key}": [each] for n, keys in own for key, each in keys.items()
        }

    def differs(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
        if old["fingerprint"] == new["fingerprint"]:
            return False
        # Earlier releases read chats and placeholder answers differently, from the same rows.
        read_otherwise = old["kept"] != new["kept"] or new.get("chats")
        return not (is_format_1 and read_otherwise and old["total"] == new["total"])

    old, new = by_key(before), by_key(now)
    added = ["data.validation"] if "data.validation" in new.keys() - old.keys() else []
    return added + [
        key
        for key, audits in old.items()
        if len(audits) != len(new.get(key, ())) or any(map(differs, audits, new[key]))
    ]


def _binding_keys(
    recipe: Mapping[str, Any], started: list[str], reopened: str | None
) -> dict[str, Any]:
    """The keys that finished work depends on."""
    stages = dict(list(recipe["stages"].items())[: len(started)])
    keys = flatten({**recipe, "stages": stages}) | {"the order of stages": list(stages)}
    keys |= {key: Path(str(file)).name for key, file in keys.items() if key.endswith(".file")}
    free = (*_FREE_KEYS, *(f"stages.{reopened}.{unit}" for unit in _LENGTHS))
    return {key: value for key, value in keys.items() if not key.endswith(free)}
