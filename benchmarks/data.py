"""Time and memory to load and audit a large file: python benchmarks/data.py [ROWS] [FORMAT]..."""

import csv
import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from stratagem.data import audit, load_problems

FORMATS = ("jsonl", "csv", "parquet")


def rows(count: int) -> Iterator[dict[str, str]]:
    for number in range(count):
        question = f"A shop has {number} pens and sells {number % 97}. How many pens are left?"
        yield {"id": f"p{number}", "question": question, "answer": str(number - number % 97)}


def write(path: Path, count: int) -> None:
    if path.suffix == ".parquet":
        import pyarrow
        from pyarrow import parquet

        parquet.write_table(pyarrow.Table.from_pylist(list(rows(count))), path)
        return
    with path.open("w", newline="", encoding="utf-8") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows(count))
        else:
            writer = csv.DictWriter(file, ["id", "question", "answer"])
            writer.writeheader()
            writer.writerows(rows(count))


def measure(path: Path) -> tuple[float, float, float]:
    """CPU seconds to load and to audit, and the megabytes that the process then holds."""
    start = time.process_time()
    problems = load_problems(path)
    loaded = time.process_time()
    findings = audit(problems)
    audited = time.process_time()
    assert len(findings.kept) == len(problems)
    return loaded - start, audited - loaded, psutil.Process().memory_info().rss / 1e6


def main() -> None:
    largest = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    print(f"{'format':<8}{'rows':>11}{'file MB':>9}{'load s':>8}{'audit s':>9}{'memory MB':>11}")
    # A fresh process for each step, so that none inherits another's memory.
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh,
    ):
        for suffix in sys.argv[2:] or FORMATS:
            for count in (largest // 10, largest):
                path = Path(folder, f"problems.{suffix}")
                fresh.submit(write, path, count).result()
                load, check, memory = fresh.submit(measure, path).result()
                size = path.stat().st_size / 1e6
                print(
                    f"{suffix:<8}{count:>11,}{size:>9.0f}{load:>8.1f}{check:>9.1f}{memory:>11.0f}"
                )


if __name__ == "__main__":
    main()
