"""Checkpoints: master weights and optimiser state as safetensors, the rest as JSON."""

import json
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from stratagem.core.errors import StratagemError
from stratagem.core.files import check_format, new_folder, write_json

logger = logging.getLogger(__name__)

FORMAT = 1
_KEPT = 2


def save_checkpoint(folder: Path, state: Mapping[str, Any], tensors: dict[str, Tensor]) -> None:
    with new_folder(folder / f"step-{state['step']:08d}") as partial:
        try:
            save_file(tensors, partial / "tensors.safetensors")
        except SafetensorError as error:
            raise StratagemError(
                f"Cannot write a checkpoint to {folder}: {error}. Free some disk space, then run "
                "the same command to resume."
            ) from error
        write_json(partial / "state.json", {"format": FORMAT, **state})
    written = [path for path in _oldest_first(folder) if int(path.name[5:]) <= state["step"]]
    for path in written[:-_KEPT]:
        shutil.rmtree(path)


def load_checkpoint(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
    """The newest checkpoint that can be read."""
    found = _oldest_first(folder)
    for path in reversed(found):
        try:
            state = json.loads((path / "state.json").read_bytes())
            check_format(state, FORMAT, path)
            return state, load_file(path / "tensors.safetensors")
        except (OSError, ValueError, SafetensorError) as error:
            logger.warning("The checkpoint %s cannot be read (%s).", path, error)
    if found:
        raise StratagemError(
            f"No checkpoint in {folder} can be read. Restore one from a copy, or delete the folder "
            "to start this stage again."
        )
    return None


def _oldest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-" + "[0-9]" * 8))
