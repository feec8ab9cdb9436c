"""The rollouts of an RL stage that a report holds: the last step, and a sample of the rest."""

import re
from collections import Counter
from collections.abc import Iterator
from mmap import ACCESS_READ, mmap
from pathlib import Path
from random import Random

from stratagem.report.excerpts import MOST_TRAJECTORIES, Record, as_shown, excerpt, parsed, within

_READ_WHOLE_BYTES = 20_000_000
_ROOMS_FOR_LAST_STEP = 8
_STEP = re.compile(rb'\{"step": (\d+),')


def trained(folder: Path, room: int) -> Record:
    path = folder / "trajectories.jsonl"
    if not (path.is_file() and path.stat().st_size):
        return {}
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as text:
        start, last = _last_step(text)
        estimated = start > _READ_WHOLE_BYTES
        lines = list(_drawn(text, start)) if estimated else text[:start].splitlines()
    earlier = round(start * len(lines) / sum(map(len, lines))) if estimated else len(lines)
    final = within(room * _ROOMS_FOR_LAST_STEP, (as_shown(each, each) for each in parsed(last)))
    spread = _spread([as_shown(each, each) for each in parsed(lines)])
    shown = final + within(room, spread[:MOST_TRAJECTORIES])
    whole_step = final[0]["step"] if final and len(final) == len(last) else None
    counts = {"total": earlier + len(last), "estimated": estimated, "whole_step": whole_step}
    return excerpt(folder, shown) | counts


def _last_step(text: mmap) -> tuple[int, list[bytes]]:
    """Where the last step's lines start, and those of them that are whole."""
    start, step, lines = text.rfind(b"\n") + 1, None, []
    while start:
        before = text.rfind(b"\n", 0, start - 1) + 1
        found = _STEP.match(line := text[before:start])
        if not found or (step := step or found[1]) != found[1]:
            break
        start = before
        lines.append(line)
    return start, lines[::-1]


def _drawn(text: mmap, end: int) -> Iterator[bytes]:
    """The lines after random offsets, so that long lines are not favoured."""
    random = Random(0)
    starts = {text.find(b"\n", random.randrange(end)) + 1 for _ in range(2 * MOST_TRAJECTORIES)}
    for start in sorted(starts - {end}):
        yield text[start : text.find(b"\n", start) + 1]


def _spread(rollouts: list[Record]) -> list[Record]:
    """In a random order in which each step, template and verdict has one before any has two."""
    Random(0).shuffle(rollouts)
    seen = Counter[object]()

    def turn(rollout: Record) -> int:
        seen[key := (rollout["step"], rollout["template"], rollout["status"])] += 1
        return seen[key]

    return sorted(rollouts, key=turn)
