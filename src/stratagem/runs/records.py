"""Reads a run's rollouts and an evaluation's samples back as objects."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal
from stratagem.runs.folder import RunFolder


@dataclass(frozen=True, slots=True)
class Graded:
    problem: str
    """The problem's id."""
    question: str
    gold: str | None
    response: str
    answer: str | None
    status: str
    record: dict[str, Any] = field(repr=False)
    """The whole stored line, with spans, token ids and log-probabilities."""

    @property
    def correct(self) -> bool:
        return self.status == "correct"


@dataclass(frozen=True, slots=True)
class StoredSample(Graded):
    data: str
    strategy: str
    budget: int
    tokens: int


@dataclass(frozen=True, slots=True)
class StoredRollout(Graded):
    stage: str
    step: int
    template: str | None
    rewards: dict[str, float | None]
    advantage: float | None
    """None in a rounds stage, which has no policy gradient."""


def read_samples(folder: str | Path) -> list[StoredSample]:
    """The samples in an evaluation's folder. A run folder stands for its last evaluation."""
    run = RunFolder(Path(folder))
    file = (run.last_evaluation() if run.exists else run.path) / "samples.jsonl"
    if not file.is_file():
        raise StratagemError(f"{folder} holds no samples. Give a run's or an evaluation's folder.")
    # A sample that was taken again replaces the earlier one.
    records = {(r["setting"], r["key"], r["number"]): r for r in Journal(file)}.values()
    return [
        StoredSample(
            **_graded(r, r["trajectories"][r.get("chosen", -1)]),
            **{key: r[key] for key in ("data", "strategy", "budget")},
            tokens=sum(r["tokens"].values()),
        )
        for r in records
    ]


def read_rollouts(folder: str | Path) -> Iterator[StoredRollout]:
    """The rollouts of an RL stage's folder, or of all in a run folder, in order. A run may still
    be under way."""
    run = RunFolder(Path(folder))
    stages = [run.path / n for n in run.summary()["recipe"]["stages"]] if run.exists else [run.path]
    if not (files := list(filter(Path.is_file, (s / "trajectories.jsonl" for s in stages)))):
        raise StratagemError(f"{folder} holds no rollouts. Give a run's or an RL stage's folder.")
    keys = ("step", "template", "rewards")
    return (
        StoredRollout(
            **_graded(r, r),
            **{key: r[key] for key in keys},
            advantage=r.get("advantage"),
            stage=file.parent.name,
        )
        for file in files
        for r in Journal(file)
    )


def _graded(record: dict[str, Any], trajectory: dict[str, Any]) -> dict[str, Any]:
    own = (span for span in trajectory["spans"] if span["role"] not in ("prompt", "observation"))
    response = "".join(span["text"] for span in own)
    shared = {key: record[key] for key in ("problem", "question", "gold", "answer", "status")}
    return shared | {"response": response, "record": record}
