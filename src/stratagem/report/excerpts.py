"""Reads excerpts of a run's large JSONL files, where possible without parsing all of them."""

import base64
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

Record = dict[str, Any]

MOST_TRAJECTORIES = 600
_LONGEST_SPAN = 12_000
_SEARCHES_SHOWN = 12
_IMAGES_SHOWN = 150
_SHOWN = (
    *("step", "problem", "key", "question", "images", "gold", "answer", "status"),
    *("rewards", "advantage", "strategy", "budget", "actions", "guided", "kind"),
)
_OPEN_BOX = re.compile(r"\$?\\boxed\{?$")
_KEY = re.compile(rb'"key": "(\w+)", "number": 0,')


def records(path: Path) -> Iterator[Record]:
    """The records of a JSONL file, skipping lines that are unfinished or damaged."""
    if path.is_file():
        with path.open("rb") as file:
            yield from parsed(file)


def evaluated(folder: Path, keys: Collection[str], room: int) -> Record:
    """The first attempt at each of these problems; without any, at the first that were stored."""
    path = folder / "samples.jsonl"
    if not path.is_file():
        return {}
    total, lines = 0, []
    with path.open("rb") as file:
        for total, line in enumerate(file, 1):
            key = first_attempt(line)
            if key and (key in keys if keys else total <= MOST_TRAJECTORIES):
                lines.append((key, line))
    shown = _samples(folder, [line for _, line in sorted(lines)[:MOST_TRAJECTORIES]], room)
    return shown | {"total": total, "estimated": False}


def first_attempt(line: bytes) -> str | None:
    """The problem's key, if this sample is the first attempt at it. Parsing would take longer."""
    found = _KEY.search(line, 0, 2000)
    return found[1].decode() if found else None


def samples_at(folder: Path, starts: Iterable[int], room: int) -> Record:
    lines = []
    with (folder / "samples.jsonl").open("rb") as file:
        for start in starts:
            file.seek(start)
            lines.append(file.readline())
    return _samples(folder, lines, room)


def searched(folder: Path) -> list[Record]:
    """A few of the MCTS searches, those of solved problems first."""
    stored = islice(records(folder / "search.jsonl"), 200)
    found = sorted(
        (each for each in stored if each["tree"]["children"]), key=lambda each: not each["trace"]
    )
    return [
        {
            key: each.get(key)
            for key in ("question", "gold", "trace", "tree", "kind", "reward", "candidates")
        }
        for each in found[:_SEARCHES_SHOWN]
    ]


def _samples(folder: Path, lines: Iterable[bytes], room: int) -> Record:
    shown = (as_shown(each, each["trajectories"][each.get("chosen", -1)]) for each in parsed(lines))
    return excerpt(folder, within(room, shown))


def parsed(lines: Iterable[bytes]) -> Iterator[Record]:
    for line in lines:
        with suppress(ValueError):
            yield json.loads(line)


def as_shown(record: Mapping[str, Any], trajectory: Mapping[str, Any]) -> Record:
    spans = [
        {"role": span["role"], "sampled": "finish" in span, "text": _cut(_describe_span(span))}
        for span in trajectory["spans"][1:]
    ]
    # The box that a cue opens goes with its answer, so that it is drawn as one formula.
    for cue, answer in pairwise(spans):
        if answer["role"] == "answer" and (box := _OPEN_BOX.search(cue["text"])):
            cue["text"], answer["text"] = cue["text"][: box.start()], box[0] + answer["text"]
    own = {key: trajectory[key] for key in ("template", "truncated")}
    if "scores" in record:
        scored = dict(zip(map(_cut, record["considered"]), record["scores"], strict=True))
        own["scores"] = sorted(scored.items(), key=lambda each: -each[1])
    return {key: record[key] for key in _SHOWN if key in record} | own | {"spans": spans}


def _describe_span(span: Mapping[str, Any]) -> str:
    """Its text. Of an observation, only the tools' results, without the chat template's frame."""
    return "\n".join(text for _, text in span["turns"][1:]) if "turns" in span else span["text"]


def _cut(text: str) -> str:
    half = _LONGEST_SPAN // 2
    if len(text) <= _LONGEST_SPAN:
        return text
    return f"{text[:half]}\n[{len(text) - _LONGEST_SPAN:,} characters left out]\n{text[-half:]}"


def within(room: int, shown: Iterable[Record]) -> list[Record]:
    kept = []
    for each in shown:
        kept.append(each)
        if (room := room - len(json.dumps(each))) < 0:
            break
    return kept


def excerpt(folder: Path, shown: list[Record]) -> Record:
    names = dict.fromkeys(name for each in shown for name in each.get("images", ()))
    paths = (folder / "images" / Path(name).name for name in islice(names, _IMAGES_SHOWN))
    images = {
        path.name: base64.b64encode(path.read_bytes()).decode() for path in paths if path.is_file()
    }
    return {"trajectories": shown, "images": images}
