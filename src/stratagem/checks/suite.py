"""The list of checks, and the loop that runs them so that one failure does not stop the rest."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, NoReturn

import torch

from stratagem.checks.agreement import Record, ResultBarrier
from stratagem.checks.environment import environment
from stratagem.checks.finding import Finding, crashed
from stratagem.checks.gradients import gradients_long, gradients_short
from stratagem.checks.memory import memory
from stratagem.checks.resume import resume
from stratagem.checks.rl_step import rl_step
from stratagem.checks.sampler import sampler_long, sampler_short
from stratagem.checks.setting import Setting, choose_setting
from stratagem.checks.speed import sampling_speed, update_speed
from stratagem.checks.vllm_weights import vllm_weights
from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.launch import launched_ranks
from stratagem.models.devices import EngineConfig
from stratagem.models.main_memory import reuse_freed_memory


class Check(NamedTuple):
    name: str
    run: Callable[[Setting], Finding]
    collective: bool = False
    """Whether the ranks wait for each other in it."""


CHECKS = (
    Check("environment", environment),
    Check("sampler_short", sampler_short),
    Check("sampler_long", sampler_long),
    Check("sampling_speed", sampling_speed),
    Check("gradients_short", gradients_short, collective=True),
    Check("gradients_long", gradients_long, collective=True),
    Check("rl_step_full", partial(rl_step, lora=False), collective=True),
    Check("memory_full", partial(memory, lora=False)),
    Check("rl_step_lora", partial(rl_step, lora=True), collective=True),
    Check("memory_lora", partial(memory, lora=True)),
    Check("update_speed", update_speed, collective=True),
    Check("resume", resume, collective=True),
    # Last, as vLLM never gives its memory back.
    Check("vllm_weights", vllm_weights, collective=True),
)

_SECONDS_TO_PRINT = 3


def run_checks(device: str, show: Callable[[Record], None], checks: Sequence[Check]) -> bool:
    """Gives `show` each result as it comes, the same on every rank. True if none failed."""
    engine = EngineConfig(device=device)
    chosen = engine.torch_device()
    if device.startswith("cuda:") and launched_ranks() > 1:
        raise StratagemError(f"Ranks cannot share the GPU '{device}'. Use --device cuda.")
    if chosen.type == "cpu":
        reuse_freed_memory()
    # Some images turn TF32 on, which would hide small faults.
    torch.set_float32_matmul_precision("highest")
    passed = True
    with ranks.joined(chosen):
        setting = choose_setting(engine)
        for at, check in enumerate(checks):
            started = time.monotonic()
            give_up = partial(_give_up, show, checks[at:], started)
            barrier = ResultBarrier(check.collective, give_up) if ranks.size() > 1 else None
            record, raised = _attempt(check, setting)
            record = barrier.agree(record, raised) if barrier else record
            show(_line(check, record, started))
            passed &= record["ok"] is not False
        # A launcher ends all ranks once one exits with 1, so the first has to have printed.
        ranks.gather(None)
    return passed


def _attempt(check: Check, setting: Setting) -> tuple[Record, bool]:
    with _warnings() as warnings:
        try:
            finding, raised = check.run(setting), False
        except Exception as error:
            finding, raised = crashed(error), True
    # After some faults every CUDA call raises; the next check will say so.
    with suppress(RuntimeError):
        setting.free_memory()
    return finding.record() | {"warnings": warnings}, raised


def _line(check: Check, record: Record, started: float) -> Record:
    seconds = round(time.monotonic() - started, 1)
    warnings = record.get("warnings", [])
    return {"check": check.name, **record, "warnings": warnings, "seconds": seconds}


def _give_up(
    show: Callable[[Record], None], left: Sequence[Check], started: float, record: Record
) -> NoReturn:
    """Report and exit, as the main thread may be in a collective that cannot be interrupted."""
    show(_line(left[0], record, started))
    skipped = Finding(None, f"not run, as the ranks fell out of step in {left[0].name}").record()
    for check in left[1:]:
        show(_line(check, skipped, time.monotonic()))
    # A launcher ends all ranks once one exits, and the others have yet to see the same.
    time.sleep(_SECONDS_TO_PRINT)
    os._exit(1)


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Collects our warnings, such as a fall back to a slower path, and silences progress."""
    found: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            found.append(record.getMessage())

    logger = logging.getLogger("stratagem")
    handlers, level = logger.handlers, logger.level
    logger.handlers = [Collector()]
    logger.setLevel(logging.WARNING)
    try:
        yield found
    finally:
        logger.handlers = handlers
        logger.setLevel(level)
