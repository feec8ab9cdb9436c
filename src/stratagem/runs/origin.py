"""What a `model` is: a hub id, a folder, an export, a run folder, an endpoint or an object."""

import json
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from stratagem.core.config import parse
from stratagem.core.errors import StratagemError
from stratagem.core.files import read_json, real_path
from stratagem.core.formats import FORMAT
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.data.options import split_source
from stratagem.engines.connection import check_url
from stratagem.engines.endpoint import EndpointConfig, EndpointPrompter
from stratagem.models.devices import EngineConfig
from stratagem.models.hub import commit_of, current_commit, is_hub_id, pinned
from stratagem.models.loading import EXPORT_FILE, load_prompter, make_prompter
from stratagem.runs.base_model import check_weights, describe_folder, find_folder
from stratagem.runs.folder import RunFolder, may_train
from stratagem.runs.sources import is_own_task
from stratagem.stages.base import IN_MEMORY
from stratagem.trainer.scorer import FILE as SCORER_FILE

# An IPv6 address has colons of its own.
_URL = re.compile(r"(https?://(?:\[[^\]/]*\])?.*?)(?:::(.*))?", re.DOTALL)
_EXTRA_BODY = re.compile(r"(?:^|,)\s*extra_body\s*=\s*")


@dataclass(frozen=True, slots=True)
class Origin:
    weights: str
    """A hub id, with its commit if it is pinned, or a folder; for an endpoint, its URL."""
    prompt: PromptFormat = field(default_factory=PromptFormat)
    library: Path | None = None
    examples: Path | None = None
    """The whole plan examples that its run synthesised."""
    endpoint: EndpointConfig | None = None
    answers: dict[str, str] = field(default_factory=dict)
    """How the answers of its training data were verified."""
    model: Any = None
    """A transformers model that the user has loaded, and its `tokenizer`."""
    tokenizer: Any = None
    scorer: Path | None = None
    """The learned scorer that was fitted to these weights."""
    guided: bool = True
    """Whether its library guides it by default. It does not if it was validated unguided."""
    own_task: bool = False
    """Whether its prompt was written for a user's own task, and so does not suit a benchmark."""
    seen: frozenset[str] = frozenset()
    """The `seen_key` of the problems that it has learned from."""

    def at(self, commit: str | None) -> "Origin":
        return replace(self, weights=pinned(self.weights, commit))

    def prompt_with(self, chosen: PromptFormat) -> PromptFormat:
        return self.prompt.but(**chosen.model_dump(exclude_unset=True))

    def prompter(self, format: PromptFormat, engine: EngineConfig) -> Prompter:
        if self.endpoint:
            return EndpointPrompter(format, self.endpoint)
        if (model := self.model) is not None:
            configs = (model.config, model.generation_config)
            return make_prompter(model.name_or_path, *configs, self.tokenizer, format)
        return load_prompter(self.weights, format, engine)


def find_origin(model: Any, tokenizer: Any = None) -> Origin:
    if not isinstance(model, str | os.PathLike):
        return _of_object(model, tokenizer)
    if tokenizer is not None:
        raise StratagemError("A model that is given by name brings its tokenizer. Leave that out.")
    model = os.fspath(model)
    if model.startswith(("http://", "https://")):
        return _of_endpoint(model)
    if "::" in model and not Path(model).expanduser().is_dir():
        return _of_revision(model)
    folder = Path(model).expanduser()
    if RunFolder(folder).exists:
        return _of_run(RunFolder(folder))
    if (folder / EXPORT_FILE).is_file():
        stored = read_json(folder / EXPORT_FILE, FORMAT)
        prompt = parse(PromptFormat, stored.get("prompt", {}), str(folder / EXPORT_FILE), "prompt")
        # An export is passed around, so it may not name code to import.
        answers = dict(stored.get("answers", {}))
        if answers.get("verifier", "countdown") != "countdown":
            answers["verifier"] = IN_MEMORY
        library, scorer = (_if_there(folder / name) for name in ("library.toml", SCORER_FILE))
        use = {key: stored[key] for key in ("guided", "own_task") if key in stored}
        return Origin(str(folder), prompt, library, answers=answers, scorer=scorer, **use)
    return Origin(str(folder) if folder.is_dir() else model)


def commit_for_run(origin: Origin, model: str, run: RunFolder | None) -> str | None:
    """The commit of a hub model for a run: the one it began with, or else the current one."""
    if run and run.exists and (summary := run.summary())["recipe"]["model"] == model:
        return summary.get("model_commit")
    return None if origin.endpoint else current_commit(origin.weights)


def base_of(run: RunFolder) -> Origin:
    """The model that a run began with."""
    summary = run.summary()
    if (model := summary["recipe"]["model"]) == IN_MEMORY:
        return find_origin(real_path(run.base_model))
    if not (folder := find_folder(run.path, summary)):
        return find_origin(pinned(model, summary.get("model_commit")))
    origin = find_origin(folder)
    check_weights(run.path, summary, origin.weights)
    return origin


def locate_origin(origin: Origin, model: str, run: RunFolder | None) -> Origin:
    """The `origin` of a recipe's `model`, as the run finds it on disk if it was given in Python or
    from another directory."""
    if origin.weights == IN_MEMORY:
        if not (run and run.base_model.is_dir()):
            raise StratagemError(
                f"The model is {IN_MEMORY}. Set model to that run's base.model folder."
            )
        return Origin(str(run.base_model))
    folder = _elsewhere(model, run)
    return find_origin(folder) if folder else origin


def record_for_run(origin: Origin, model: str, run: RunFolder) -> dict[str, Any]:
    """What identifies a local model. Raises if the run's work so far rests on other weights."""
    record = describe_folder(str(_elsewhere(model, run) or model), origin.weights)
    if run.has_work():
        check_weights(run.path, run.summary(), origin.weights, record.get("model_checksums"))
    return record


def _elsewhere(model: str, run: RunFolder | None) -> Path | None:
    """The folder that the run knows `model` by, if there is none of that name here."""
    if not (run and run.exists) or Path(model).expanduser().is_dir():
        return None
    summary = run.summary()
    return find_folder(run.path, summary) if summary["recipe"]["model"] == model else None


def _of_endpoint(written: str) -> Origin:
    """Read `URL::key=value,key=value`. The value of extra_body is JSON, with commas of its own."""
    parts = _URL.fullmatch(written)
    assert parts
    url, options, extra = check_url(parts[1].strip()), parts[2] or "", {}
    if found := _EXTRA_BODY.search(options):
        try:
            extra["extra_body"], end = json.JSONDecoder().raw_decode(options, found.end())
            if options[end:].strip()[:1] not in ("", ",") or _EXTRA_BODY.search(options, end):
                raise ValueError("more follows it")
        except (ValueError, RecursionError) as error:
            raise StratagemError(
                f"{url}: extra_body is not one JSON object ({str(error).partition(':')[0]}). Write "
                """it as in 'URL::extra_body={"reasoning_effort": "low"}', with the quotes."""
            ) from None
        options = (options[: found.start()] + options[end:]).strip().removeprefix(",")
    return Origin(
        url, endpoint=parse(EndpointConfig, split_source(f"URL::{options}")[1] | extra, url)
    )


def _of_revision(model: str) -> Origin:
    name, options = split_source(model)
    if options.keys() != {"revision"}:
        raise StratagemError(f"{model}: a model takes one option. Write owner/name::revision=REV.")
    if not is_hub_id(name):
        raise StratagemError(
            f"{name} is a folder, and only a hub model has revisions. Leave out ::revision."
        )
    return Origin(pinned(name, commit_of(name, options["revision"])))


def _of_object(model: Any, tokenizer: Any) -> Origin:
    if hasattr(model, "peft_config"):
        raise StratagemError(
            "The model has a PEFT adapter. Give model.merge_and_unload(); to train an adapter, set "
            "lora.rank."
        )
    if not (isinstance(model, PreTrainedModel) and model.can_generate()):
        raise StratagemError(
            f"A {type(model).__name__} is not a model here. Give a name, a folder, or a causal "
            "language model from transformers."
        )
    if tokenizer is None:
        raise StratagemError("A loaded model needs its tokenizer. Add tokenizer=.")
    return Origin(IN_MEMORY, model=model, tokenizer=getattr(tokenizer, "tokenizer", tokenizer))


def _of_run(run: RunFolder) -> Origin:
    summary = run.summary()
    recipe = summary["recipe"]
    for name, stage in recipe["stages"].items():
        if may_train(stage["kind"]) and name not in summary["stages"]:
            raise StratagemError(
                f"The run in {run.path} has not finished its stage '{name}'. Resume it with the "
                "command that began it."
            )
    prompt = parse(PromptFormat, recipe["prompt"], str(run.path / "summary.json"), "prompt")
    trained = run.trained_model()
    origin = Origin(str(trained)) if trained else base_of(run)
    validated = [each["validation"] for each in summary["stages"].values() if "validation" in each]
    return replace(
        origin,
        guided=validated[-1]["guided"] if validated else origin.guided,
        own_task=is_own_task(recipe["data"].get("train")) or origin.own_task,
        seen=run.seen() if trained or run.scorer() else origin.seen,
        scorer=run.scorer() or origin.scorer,
        prompt=run.prompt_after_training(prompt),
        library=_if_there(run.library),
        examples=run.examples(whole=True),
        answers=summary["data"].get("train", {}).get("answers", {}),
    )


def _if_there(path: Path) -> Path | None:
    return path if path.is_file() else None
