"""Finds the file of a saved model that is missing or cut short, without loading the weights."""

import json
from collections.abc import Iterable
from pathlib import Path

from safetensors import SafetensorError, safe_open

from stratagem.core.errors import StratagemError

_INDEX = "model.safetensors.index.json"


def check_model_folder(folder: Path, written: Iterable[str], weights: bool = True) -> None:
    """Check a folder that `save_model` wrote, or without `weights` all but those.

    `written` names its files where that is known: a model loads without its chat template, and
    then silently gets other prompts.
    """
    small = [folder / name for name in written if not name.endswith(".safetensors")]
    check_files([folder / "config.json", folder / "tokenizer_config.json", *small])
    check_files(folder.glob("*.json"))
    if not weights:
        return
    names = {"model.safetensors"}
    if (folder / _INDEX).exists():
        names = set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values())
    check_files(folder / name for name in sorted(names))


def check_files(files: Iterable[Path]) -> None:
    """Check that each file is there, and that JSON and safetensors files are whole."""
    for file in files:
        try:
            if file.suffix == ".json":
                json.loads(file.read_bytes())
            elif file.suffix != ".safetensors":
                file.stat()
            else:
                # Opening compares the file's length with its header.
                safe_open(file, "numpy")
        except (OSError, ValueError, SafetensorError) as error:
            fault = f"cannot be read ({error})" if file.exists() else "is missing"
            raise StratagemError(f"{file} {fault}. Restore it from a copy.") from None
