"""Checkpoints: master weights and optimiser state as safetensors, the rest as JSON.

Ranks write their own shards through Distributed Checkpoint, in its safetensors form, which needs
no pickle. Any number of ranks can read them.
"""

import json
import logging
import shutil
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.files import cannot_write, check_format, checksum, new_folder, write_json
from stratagem.core.formats import FORMAT, migrate_checkpoint

logger = logging.getLogger(__name__)

KEPT = 2
_STATE = "state.json"
_FILE_BYTES = 2**30


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def save(self, state: Mapping[str, Any], tensors: dict[str, Tensor]) -> None:
        path = self._path(state["step"])
        with ExitStack() as stack:
            partial = ranks.on_rank_zero(lambda: stack.enter_context(new_folder(path)))
            _write_tensors(tensors, partial)
            document = {"format": FORMAT, **state, "checksums": _checksums(partial)}
            ranks.on_rank_zero(lambda: write_json(partial / _STATE, document))
        ranks.on_rank_zero(lambda: self._prune(state["step"]))

    def newest(self) -> dict[str, Any] | None:
        """The state of the newest checkpoint that is whole."""
        found = ranks.on_rank_zero(self._tidy)
        for path in reversed(found):
            if state := self._read_verified(path):
                return state
        if found:
            raise StratagemError(
                f"No checkpoint in {self.folder} can be read. Restore one from a copy, or delete "
                "the folder to start this stage again."
            )
        return None

    def steps(self) -> list[int]:
        """The steps that have a checkpoint, in order."""
        return [int(path.name[5:]) for path in ranks.on_rank_zero(self._oldest_first)]

    def state(self, step: int) -> dict[str, Any] | None:
        return self._read_verified(self._path(step))

    def fill(self, step: int, tensors: dict[str, Tensor]) -> None:
        import torch.distributed.checkpoint as dcp

        reader = dcp.HuggingFaceStorageReader(str(self._path(step)))
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "torch.distributed is disabled")
                dcp.load(tensors, storage_reader=reader, no_dist=ranks.size() == 1)
        except dcp.CheckpointException as error:
            raise StratagemError(
                f"{self._path(step)} does not fit this model: {_cause(error)}. Put back the model "
                "that the run began with."
            ) from None

    def keep_newest(self, count: int) -> None:
        """Prune a finished stage to its newest `count` checkpoints and the best; 0 deletes all."""
        if not count:
            shutil.rmtree(self.folder, ignore_errors=True)
        elif count < KEPT:
            self._drop_older(self._oldest_first(), count)

    def _path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}"

    def _oldest_first(self) -> list[Path]:
        return sorted(self.folder.glob("step-" + "[0-9]" * 8))

    def _tidy(self) -> list[Path]:
        for leftover in self.folder.glob(".step-*.partial"):
            shutil.rmtree(leftover)
        return self._oldest_first()

    def _read_verified(self, path: Path) -> dict[str, Any] | None:
        state = ranks.on_rank_zero(lambda: _read_state(path))
        if state and state.get("checksums") == _checksums(path):
            return migrate_checkpoint(state)
        logger.warning("The checkpoint %s is damaged and cannot be read.", path)
        return None

    def _prune(self, step: int) -> None:
        self._drop_older([path for path in self._oldest_first() if path <= self._path(step)], KEPT)

    def _drop_older(self, written: list[Path], kept: int) -> None:
        """Delete all but the newest `kept`, and any that one of those names as its best."""
        states = [_read_state(path) or {} for path in written[-kept:]]
        bests = [state.get("best") for state in states]
        for path in written[:-kept]:
            if path not in [self._path(best["step"]) for best in bests if best]:
                shutil.rmtree(path)


def _write_tensors(tensors: dict[str, Tensor], folder: Path) -> None:
    if ranks.size() == 1:
        try:
            for number, part in enumerate(_split(tensors)):
                save_file(part, folder / f"tensors{-number or ''}.safetensors")
            return
        except SafetensorError as error:
            raise cannot_write(folder.parent, error) from error
    import torch.distributed.checkpoint as dcp

    try:
        dcp.save(
            tensors, storage_writer=dcp.HuggingFaceStorageWriter(str(folder), save_distributed=True)
        )
    except dcp.CheckpointException as error:
        raise cannot_write(folder.parent, _cause(error)) from None


def _split(tensors: dict[str, Tensor]) -> list[dict[str, Tensor]]:
    """A file's tensors are all copied to main memory while it is written."""
    parts, size = [dict[str, Tensor]()], 0
    for name, tensor in tensors.items():
        if parts[-1] and size + tensor.nbytes > _FILE_BYTES:
            parts, size = [*parts, {}], 0
        parts[-1][name], size = tensor, size + tensor.nbytes
    return parts


def _cause(error: Any) -> BaseException:
    return next(iter(error.failures.values()))[0]


def _read_state(path: Path) -> dict[str, Any] | None:
    try:
        state = dict(json.loads((path / _STATE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    check_format(state, FORMAT, path)
    return state


def _checksums(folder: Path) -> dict[str, int]:
    names = ranks.on_rank_zero(lambda: sorted(path.name for path in folder.glob("*.safetensors")))
    sums = ranks.gather_in_order([checksum(folder / name) for name in ranks.shard(names)])
    return dict(zip(names, sums, strict=True))
