"""Sends each step's metrics to TensorBoard, W&B or trackio, as copies of metrics.jsonl."""

import logging
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from stratagem.core import ranks
from stratagem.core.config import flatten
from stratagem.core.files import read_toml, write_text
from stratagem.core.formats import FORMAT

logger = logging.getLogger(__name__)

TrackerName = Literal["tensorboard", "wandb", "trackio"]
_PROJECT = "stratagem"


class _Tracker(NamedTuple):
    log: Callable[[dict[str, float], int], Any]
    close: Callable[[], Any]


class Trackers:
    """The experiment trackers. One that fails is dropped with a warning, and the run goes on."""

    def __init__(self, names: Sequence[TrackerName], folder: Path, next_step: int) -> None:
        self._open: dict[str, _Tracker] = {}
        for name in () if ranks.rank() else names:
            try:
                self._open[name] = _OPENERS[name](folder.resolve(), next_step)
            except Exception as error:
                logger.warning("Training goes on without %s: %s", name, error)

    def log(self, metrics: Mapping[str, Any]) -> None:
        flat = flatten(metrics).items()
        numbers = {k.replace(".", "/"): v for k, v in flat if v is not None and k != "step"}
        for name, tracker in list(self._open.items()):
            try:
                tracker.log(numbers, metrics["step"])
            except Exception as error:
                logger.warning("Training goes on without %s: %s", name, error)
                del self._open[name]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


def _tensorboard(folder: Path, next_step: int) -> _Tracker:
    from torch.utils.tensorboard import SummaryWriter

    writer = SummaryWriter(str(folder / "tensorboard"), purge_step=next_step)

    def log(numbers: dict[str, float], step: int) -> None:
        for name, value in numbers.items():
            writer.add_scalar(name, value, step)
        writer.flush()

    return _Tracker(log, writer.close)


def _wandb(folder: Path, _: int) -> _Tracker:
    import wandb

    # A new run in an old folder must not join the curves of the old one.
    if not (file := folder / "wandb-id").exists():
        write_text(file, secrets.token_hex(8))
    recipe = folder.parent / "recipe.toml"
    run = wandb.init(
        project=os.environ.get("WANDB_PROJECT") or _PROJECT,
        dir=folder,
        id=file.read_text("utf-8"),
        name=_name(folder),
        config=read_toml(recipe, FORMAT) if recipe.exists() else None,
        resume="allow",
    )
    # W&B's own step cannot go back, as a resumed run's does.
    run.define_metric("*", step_metric="step")
    return _Tracker(lambda numbers, step: run.log(numbers | {"step": step}), run.finish)


def _trackio(folder: Path, _: int) -> _Tracker:
    import trackio

    run = trackio.init(project=_PROJECT, name=_name(folder), resume="allow", embed=False)
    return _Tracker(run.log, trackio.finish)


def _name(folder: Path) -> str:
    return f"{folder.parent.name}/{folder.name}"


_OPENERS = {"tensorboard": _tensorboard, "wandb": _wandb, "trackio": _trackio}
