"""Comparing two stored evaluations."""

from pathlib import Path
from typing import Any

from stratagem.evaluation.comparison import compare_results, over_seeds
from stratagem.evaluation.folder import read_results
from stratagem.runs.folder import RunFolder


def compare(a: str | Path, b: str | Path) -> dict[str, Any]:
    """Compare two evaluation folders, paired by problem. A run folder stands for its last one. A
    grid's `ARM` or `ARM/STAGE` stands for all of the arm's seeds.

    `benchmarks` has B's accuracy minus A's on each, with its interval and p-value. `overall` has
    the Wilcoxon test across them, where there are several.
    """
    return compare_results(_results(Path(a)), _results(Path(b)))


def _results(path: Path) -> list[dict[str, Any]]:
    runs = _seeds(path) if path.exists() else [run / path.name for run in _seeds(path.parent)]
    if runs:
        return over_seeds([_results(run) for run in runs])
    run = RunFolder(path)
    return read_results(run.last_evaluation() if run.exists else path)


def _seeds(arm: Path) -> list[Path]:
    return [path for path in sorted(arm.glob("seed-*")) if RunFolder(path).exists]
