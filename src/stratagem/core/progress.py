"""Progress on standard error, with the time left."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from stratagem.core.launch import is_follower

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 15


class Activity(NamedTuple):
    """How far the work at hand has come."""

    label: str
    done: int
    total: int
    seconds_left: float | None


_watchers: list[Callable[[Activity], None]] = []


@contextmanager
def watching(watcher: Callable[[Activity], None]) -> Iterator[None]:
    """Call `watcher` whenever any work advances."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


@contextmanager
def progress(
    label: str, total: int, done: int = 0, at_once: int = 1
) -> Iterator[Callable[..., None]]:
    """Yields `advance(note, total)`. Draws a bar on a terminal, or else logs now and then.

    Where about `at_once` items are worked on together, the first to end say little of the pace,
    so no time is logged until that many have.
    """
    console = Console(stderr=True)
    clock = TimeRemainingColumn(elapsed_when_finished=True)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        clock,
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        disable=not (console.is_terminal or console.is_jupyter) or is_follower(),
        redirect_stdout=False,
        refresh_per_second=1,
        speed_estimate_period=math.inf,
    )
    bar.add_task(label, total=total, completed=done, note="")
    task, logged = bar.tasks[0], time.monotonic()

    def advance(note: str = "", total: int = total) -> None:
        nonlocal logged
        bar.update(task.id, advance=1, total=total, note=note)
        known = task.finished or task.completed - done > at_once
        for watcher in _watchers:
            watcher(
                Activity(label, int(task.completed), total, task.time_remaining if known else None)
            )
        if bar.disable and (time.monotonic() - logged > _SECONDS_BETWEEN_LINES or task.finished):
            left = f"{clock.render(task)} {'taken' if task.finished else 'left'}  " if known else ""
            logger.info("%s", f"{label} {task.completed:.0f}/{total}  {left}{note}".rstrip())
            logged = time.monotonic()

    if bar.disable:
        yield advance
    else:
        with bar:
            yield advance


class Stopwatch:
    """Adds up the seconds spent in named phases."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[phase] = self.seconds.get(phase, 0.0) + time.perf_counter() - started
