"""What every contender is given, and how its runs are timed."""

import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

TEMPERATURE, TOP_P = 0.8, 0.95


@dataclass(frozen=True)
class Workload:
    data: str
    dtype: str
    repeats: int
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    prompts: int = 8
    samples: int = 16
    tokens: int = 128


def report(run: Callable[[int], dict[str, Any]], repeats: int) -> None:
    """Print a line for each run, with its time and the process's peak memory."""
    for repeat in range(repeats):
        started = time.perf_counter()
        figures = run(repeat)
        emit({"seconds": time.perf_counter() - started} | figures)


def emit(figures: dict[str, Any]) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    print("RESULT", json.dumps(figures | {"peak_gb": gigabytes}), flush=True)
