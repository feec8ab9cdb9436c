"""A run's model as a folder that other tools can load."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from stratagem.core.errors import StratagemError, suggest
from stratagem.core.files import check_holds_weights, new_folder, real_path, write_json, write_text
from stratagem.core.formats import FORMAT
from stratagem.methods.templaterl.library_file import load_library
from stratagem.models.devices import EngineConfig
from stratagem.models.hub import split_revision
from stratagem.models.integrity import check_files, check_model_folder
from stratagem.models.loading import quiet_transformers, read_model, save_tokenizer, stored_dtype
from stratagem.runs.card import model_card
from stratagem.runs.folder import RunFolder
from stratagem.runs.origin import EXPORT_FILE, base_of, find_origin

_ADAPTER_WEIGHTS, _ADAPTER_CONFIG = "adapter_model.safetensors", "adapter_config.json"
_DTYPES = ("float32", "bfloat16", "float16", "base")


def export(
    run: str | Path, target: str | Path, *, adapter: bool = False, dtype: str = "float32"
) -> Path:
    """Write a run's trained model, or its LoRA adapter, to the new folder `target`.

    `dtype` is float32, bfloat16, float16, or `base` for that of the model that the run began with.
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
    trust = summary["recipe"]["engine"]["trust_remote_code"]
    engine = EngineConfig(device="cpu", trust_remote_code=trust)
    *_, last = (each for each in summary["stages"].values() if "model" in each)
    check_model_folder(Path(origin.weights), last.get("model_files", ()), weights=not adapter)
    prompter = origin.prompter(origin.prompt, engine)
    if origin.library:
        load_library(origin.library)
    base = base_of(source).weights if adapter or dtype == "base" else ""
    format = stored_dtype(base, engine) if dtype == "base" else getattr(torch, dtype)

    with new_folder(real_path(target)) as folder:
        if adapter:
            _join_adapters(adapters, folder, base, format)
            save_tokenizer(prompter, folder)
        elif format == torch.float32:
            mode = folder.stat().st_mode
            shutil.copytree(origin.weights, folder, dirs_exist_ok=True)
            folder.chmod(mode)
        else:
            _save_as(format, origin.weights, engine, folder)
            save_tokenizer(prompter, folder)
        prompt = origin.prompt.model_dump(exclude_none=True)
        write_json(
            folder / EXPORT_FILE,
            {
                "format": FORMAT,
                "prompt": prompt,
                "guided": origin.guided,
                "own_task": origin.own_task,
            }
            | ({"answers": origin.answers} if origin.answers else {}),
        )
        if origin.library:
            shutil.copy(origin.library, folder / "library.toml")
        if origin.scorer:
            shutil.copy(origin.scorer, folder)
        card = model_card(real_path(target).name, source, origin, adapter, format)
        write_text(folder / "README.md", card)
    return target


def _adapters(run: RunFolder, wanted: bool) -> list[Path]:
    """The adapters that lead to a run's model, if `wanted`. Raises if it has no such thing."""
    trained = {name: each for name, each in run.summary()["stages"].items() if "model" in each}
    if not trained:
        raise StratagemError(
            f"The run in {run.path} trained nothing, so it has no model to export."
        )
    if not wanted:
        return []
    if list(trained.values())[-1]["kept"] == "given":
        trained = {}
    if not (trained := {name: each for name, each in trained.items() if each["kept"] == "trained"}):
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
    model = read_model(weights, engine, dtype)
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
