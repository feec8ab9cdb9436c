"""What every contender is given, and how its runs are timed."""

import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

TEMPERATURE, TOP_P = 0.8, 0.95

# What `--only settings` tries for each peer. The fastest stands first.
PEER_SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "generate": {
        "SDPA, static cache": {"attention": "sdpa", "cache": "static"},
        "SDPA, growing cache": {"attention": "sdpa", "cache": "dynamic"},
        "eager attention, growing cache": {"attention": "eager", "cache": "dynamic"},
    },
    "generate_batch": {
        "pages of 16, 32 tokens a batch": {"page_size": 16, "max_batch_tokens": 32},
        "pages of 16, 256 tokens a batch": {"page_size": 16, "max_batch_tokens": 256},
        "pages of 64, 64 tokens a batch": {"page_size": 64, "max_batch_tokens": 64},
    },
    "trl_step": {
        "micro-batches of 2": {"rows": 2},
        "micro-batches of 8": {"rows": 8},
        "micro-batches of 2, fp32 weights": {"rows": 2, "fp32_weights": True},
    },
}


@dataclass(frozen=True)
class Workload:
    data: str
    dtype: str
    repeats: int
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    prompts: int = 8
    samples: int = 16
    tokens: int = 128
    settings: str = ""
    """A peer's settings, by their name in `PEER_SETTINGS`; the first by default."""
    stage: str = "{}"
    """More keys for our RL stage, as JSON."""
    engine: str = "{}"
    """More keys for our engine, as JSON."""
    shared: int = 0
    """The words of a system message that all problems share; each is a token."""


def peer_settings(peer: str, work: Workload) -> dict[str, Any]:
    tried = PEER_SETTINGS[peer]
    return tried[work.settings or next(iter(tried))]


def report(run: Callable[[int], dict[str, Any]], repeats: int) -> None:
    """Print a line for each run, with its time and the process's peak memory."""
    for repeat in range(repeats):
        started = time.perf_counter()
        figures = run(repeat)
        emit({"seconds": time.perf_counter() - started} | figures)


def peak_gb() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def emit(figures: dict[str, Any]) -> None:
    print("RESULT", json.dumps(figures | {"peak_gb": peak_gb()}), flush=True)
