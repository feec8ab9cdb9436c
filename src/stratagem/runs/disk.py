"""How much disk a run's checkpoints and models take. Logs come on top."""

import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from stratagem.core.errors import StratagemError
from stratagem.models.devices import EngineConfig
from stratagem.runs.memory import OPTIMISER_BYTES, count_trained_parameters, parameters, samples
from stratagem.trainer.checkpoints import KEPT
from stratagem.trainer.config import TrainConfig


class DiskUse(NamedTuple):
    """One stage's disk use, in bytes."""

    peak: float = 0
    left: float = 0
    """The most that is left once the stage has finished."""


def estimate_disk_use(model: Any, stage: TrainConfig, engine: EngineConfig, items: int) -> DiskUse:
    """Estimate the disk use of a training stage with `items` problems or examples."""
    count, trained = parameters(model), count_trained_parameters(model, stage)
    checkpoint, saved = trained * OPTIMISER_BYTES, 4 * (count + trained * bool(stage.lora.rank))
    steps = -(-stage.draws(items) // stage.batch)
    validations = (
        -(-steps // stage.validate_every) if stage.validate_every else 10 * stage.validates
    )
    saves = min(-(-steps // stage.checkpoint_every) + validations, steps)
    best = int(validations > 1)
    # An old checkpoint goes only once the new one is whole.
    saving, kept = min(saves, KEPT + best + 1), min(saves, KEPT + best)
    final = min(kept, stage.final_checkpoints + best) if stage.final_checkpoints else 0
    served = engine.sampler == "vllm" and engine.vllm.servers and engine.vllm.weights == "disk"
    scratch = count * engine.torch_dtype().itemsize if served and samples(stage) else 0
    # If the stage's start stays its model, that is written beside the rejected weights.
    written = saved + 4 * count * (stage.keep == "best")
    peak = max(saving * checkpoint + scratch, kept * checkpoint + max(written, 2 * scratch))
    return DiskUse(peak, final * checkpoint + written)


def find_disk_peaks(uses: Mapping[str, DiskUse]) -> dict[str, float]:
    """The most that the run folder holds during each stage."""
    peaks, earlier = {}, 0.0
    for name, use in uses.items():
        peaks[name], earlier = earlier + use.peak, earlier + use.left
    return peaks


def check_free_disk(folder: Path, uses: Mapping[str, DiskUse], done: Collection[str]) -> None:
    """Refuse a run whose remaining stages would fill the disk."""
    remaining = {name: use for name, use in uses.items() if name not in done}
    written = sum(f.stat().st_size for n in remaining for f in (folder / n).rglob("*.safetensors"))
    needed = max(find_disk_peaks(remaining).values(), default=0) - written
    disk = shutil.disk_usage(next(filter(Path.exists, (folder, *folder.absolute().parents))))
    # Some network file systems report no size at all.
    if disk.total and needed > disk.free:
        raise StratagemError(
            f"The run needs {gigabytes(needed)} more for checkpoints and models, and {folder} has "
            f"{gigabytes(disk.free)} free. Choose an --out folder on a larger disk, or set "
            "final_checkpoints=0 or lora.rank on its training stages."
        )


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 or not size else f"{size / 1e6:.1f} MB"
