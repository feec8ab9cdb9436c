"""A run's model as a folder that other tools can load."""

import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from stratagem.core.errors import StratagemError, suggest
from stratagem.core.files import check_holds_weights, new_folder, real_path, write_json, write_text
from stratagem.core.formats import FORMAT
from stratagem.core.prompts import Prompter
from stratagem.models.devices import EngineConfig, dtype_name, out_of_memory_explained
from stratagem.models.hub import split_revision
from stratagem.models.integrity import check_files, check_model_folder
from stratagem.models.loading import (
    EXPORT_FILE,
    load_prompter,
    narrow,
    quiet_transformers,
    read_model,
    save_tokenizer,
    stored_dtype,
)
from stratagem.runs.engines import Models
from stratagem.runs.exports.card import write_card
from stratagem.runs.exports.files import copy_base_files, write_library, write_prompt_files
from stratagem.runs.exports.measure import measure_export
from stratagem.runs.folder import RunFolder
from stratagem.runs.kept_problems import read_problems
from stratagem.runs.origin import base_of, find_origin

_ADAPTER_WEIGHTS, _ADAPTER_CONFIG = "adapter_model.safetensors", "adapter_config.json"
_DTYPES = ("run", "float32", "bfloat16", "float16", "base")


def export(
    run: str | Path,
    target: str | Path,
    *,
    adapter: bool = False,
    dtype: str = "run",
    measure: int = 64,
    library_questions: bool = False,
) -> Path:
    """Write a run's model, or its LoRA adapter, to the new folder `target`.

    `dtype` is `run` for the one in which the run measured its model, float32, bfloat16, float16, or
    `base` for that of the model that the run began with. The export then answers `measure`
    validation problems through plain transformers, and the figures go into its card.
    """
    source, target = RunFolder(Path(run)), Path(target)
    if not source.exists:
        raise StratagemError(f"{run} is not a run folder. Give the --out folder of a run.")
    if dtype not in _DTYPES:
        raise StratagemError(f"There is no dtype '{dtype}'. {suggest(dtype, _DTYPES)}")
    origin, summary = find_origin(run), source.summary()
    adapters = _adapters(source, wanted=adapter)
    check_holds_weights(target)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise StratagemError(f"{target} exists and is not empty. Choose a new folder.")
    *_, last = (each for each in summary["stages"].values() if "model" in each)
    trust, measured_in = (
        summary["recipe"]["engine"]["trust_remote_code"],
        last.get("dtype", "float32"),
    )
    engine = EngineConfig(device="cpu", dtype=measured_in, trust_remote_code=trust)
    check_model_folder(Path(origin.weights), last.get("model_files", ()), weights=not adapter)
    prompter, (problems, is_graded) = origin.prompter(origin.prompt, engine), read_problems(source)
    base = base_of(source).weights if adapter or dtype == "base" else ""
    dtype = dtype_name(stored_dtype(base, engine)) if dtype == "base" else dtype
    # An adapter is small, and keeps its precision unless the user says otherwise.
    stored, dtype = (
        ("float32" if adapter else measured_in, measured_in) if dtype == "run" else (dtype, dtype)
    )

    with new_folder(real_path(target)) as folder, out_of_memory_explained():
        if adapter:
            _join_adapters(adapters, folder, base, getattr(torch, stored))
        else:
            _save_as(getattr(torch, stored), origin.weights, engine, folder)
        _write_tokenizer(source, prompter, engine, folder)
        write_prompt_files(prompter, problems, folder)
        if origin.library:
            write_library(origin.library, folder, library_questions)
        if origin.scorer:
            shutil.copy(origin.scorer, folder)
        found = None
        if problems := problems[: 0 if prompter.sees else max(measure, 0)]:
            models = Models(origin, prompter, engine.but(device="auto"), seed=0)
            found = measure_export(folder, dtype, models, problems, is_graded)
        use = {"guided": origin.guided, "own_task": origin.own_task, "answers": origin.answers}
        prompt = origin.prompt.model_dump(exclude_none=True)
        write_json(
            folder / EXPORT_FILE,
            {"format": FORMAT, "prompt": prompt, **use, "dtype": dtype, "measured": found},
        )
        card = write_card(real_path(target).name, source, origin, adapter, dtype, found)
        write_text(folder / "README.md", card)
    return target


def _write_tokenizer(
    run: RunFolder, prompter: Prompter, engine: EngineConfig, folder: Path
) -> None:
    save_tokenizer(prompter, folder)
    # The base model may be gone, and then the run's own files have to do.
    with suppress(StratagemError):
        base = base_of(run).weights
        vocabulary = load_prompter(base, prompter.format, engine).tokenizer.get_vocab()
        copy_base_files(base, vocabulary == prompter.tokenizer.get_vocab(), folder)


def _adapters(run: RunFolder, wanted: bool) -> list[Path]:
    """The adapters that lead to a run's model, if `wanted`. Raises if it has no such thing."""
    trained = {name: each for name, each in run.summary()["stages"].items() if "model" in each}
    if not trained:
        raise StratagemError(
            f"The run in {run.path} trained nothing, so it has no model to export."
        )
    if not wanted:
        return []
    if not (trained := run.kept_stages()):
        raise StratagemError(
            f"The run in {run.path} handed back the model that it was given, so it has no adapter. "
            "Use that model, or leave out --adapter."
        )
    if in_full := [name for name, each in trained.items() if "adapter" not in each]:
        raise StratagemError(
            f"The stage '{in_full[0]}' trained all weights, so no adapter leads to this model. "
            "Leave out --adapter."
        )
    folders = [run.path / each["adapter"] for each in trained.values()]
    check_files(folder / name for folder in folders for name in (_ADAPTER_CONFIG, _ADAPTER_WEIGHTS))
    return folders


def _save_as(dtype: torch.dtype, weights: str, engine: EngineConfig, target: Path) -> None:
    model = read_model(weights, engine, torch.float32)
    if dtype == engine.torch_dtype():
        # Exactly the weights that the run computed with.
        model = model.to(dtype)
    model = narrow(model, dtype)
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise StratagemError(f"Some weights are not finite in {dtype}. Choose another --dtype.")
    with quiet_transformers():
        model.save_pretrained(target)


def _join_adapters(folders: Sequence[Path], target: Path, base: str, dtype: torch.dtype) -> None:
    """Concatenate successive stages' LoRA adapters into one for the run's base model. Its rank is
    the sum of theirs."""
    configs = [json.loads((folder / _ADAPTER_CONFIG).read_bytes()) for folder in folders]
    stages = [load_file(folder / _ADAPTER_WEIGHTS) for folder in folders]
    joined = {}
    for name, example in {name: t for tensors in stages for name, t in tensors.items()}.items():
        parts = [_factor(name, example, *stage) for stage in zip(stages, configs, strict=True)]
        joined[name] = torch.cat(parts, dim=0 if ".lora_A." in name else 1).to(dtype)
    save_file(joined, target / _ADAPTER_WEIGHTS, metadata={"format": "pt"})
    rank = sum(config["r"] for config in configs)
    modules = sorted({module for config in configs for module in config["target_modules"]})
    changes = {"r": rank, "lora_alpha": rank, "target_modules": modules}
    name, commit = split_revision(base)
    changes |= {"base_model_name_or_path": name} | ({"revision": commit} if commit else {})
    write_json(target / _ADAPTER_CONFIG, configs[0] | changes)


def _factor(
    name: str, example: torch.Tensor, tensors: Mapping[str, torch.Tensor], config: Mapping[str, Any]
) -> torch.Tensor:
    """A stage's part of one factor, with its scale folded in; zeros if it left that layer alone."""
    if ".lora_A." in name:
        return tensors.get(name, example.new_zeros(config["r"], example.shape[1]))
    factor = tensors.get(name, example.new_zeros(example.shape[0], config["r"]))
    return factor * (config["lora_alpha"] / config["r"])
