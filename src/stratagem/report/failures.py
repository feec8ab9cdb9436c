"""The failures that remain in an evaluation, by kind of problem and by cause."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stratagem.report.excerpts import Record, first_attempt, parsed


def count_failures(
    folder: Path, results: Sequence[Mapping[str, Any]], kinds: Mapping[str, str]
) -> list[Record]:
    """Of the first attempts under the first setting. A problem without a kind goes under its
    source. The kind with the most failures comes first."""
    if not (path := folder / "samples.jsonl").is_file():
        return []
    setting = results[0]["strategy"], results[0]["budget"]
    with path.open("rb") as file:
        # A sample that was taken again stands later in the file.
        firsts = {
            each["key"]: (kinds.get(each["key"]) or each["data"], _find_cause(each))
            for each in parsed(filter(first_attempt, file))
            if (each["strategy"], each["budget"]) == setting
        }
    counts = defaultdict[str, Counter[str]](Counter)
    for kind, cause in firsts.values():
        counts[kind][cause] += 1
    rows: list[Record] = [
        {"kind": kind, "problems": own.total(), "failed": own.total() - own["correct"], **own}
        for kind, own in sorted(counts.items())
    ]
    return sorted((row for row in rows if row["failed"]), key=lambda row: -row["failed"])


def _find_cause(sample: Mapping[str, Any]) -> str:
    is_cut = sample["status"] != "correct" and "length" in sample.get("endings", ())
    return "truncated" if is_cut else str(sample["status"])
