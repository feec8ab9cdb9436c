"""Validation: greedy answers to held-out problems, measured while a stage trains."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from stratagem.core import ranks
from stratagem.core.problem import Problem
from stratagem.core.seeds import fingerprint
from stratagem.core.tasks import all_of, run_sync
from stratagem.core.training import Metrics, TrainingSample
from stratagem.evaluation.selection import Scores, average
from stratagem.methods.base import Method
from stratagem.methods.plain import Plain
from stratagem.methods.rollouts import Rollout, roll_out
from stratagem.methods.writer import Writer
from stratagem.verifiers import Grader
from stratagem.verifiers.custom import verification

Measure = Callable[[Sequence[Rollout]], Sequence[float | None]]
Logprobs = Callable[[Sequence[TrainingSample]], list[list[float]]]

FEWEST_WATCHED = 64
_MOST_VALIDATIONS = 10
# Training on a rollout costs about four times as much as answering a problem.
_ROLLOUTS_FOR_EACH_WATCHED = 3
_DESCRIPTIVE = ("length", "truncated")


def measure_accuracy(rollouts: Sequence[Rollout]) -> list[float | None]:
    """The verifier's score, which is 1 or 0 unless it gives partial credit."""
    return [None if each.verdict.status == "bad_gold" else each.score for each in rollouts]


@dataclass(frozen=True, kw_only=True)
class Validation:
    """How a stage's models are measured."""

    problems: Sequence[Problem]
    """Any first part of them is even over the kinds."""
    watched: int
    """How many of them are measured during training."""
    grader: Grader
    measures: Mapping[str, Measure] = field(default_factory=dict)
    """Of each problem's rollout, the most important first. Without any, nothing is sampled."""
    method: Callable[[Writer], Method] = Plain
    teach: Callable[[Problem], TrainingSample] | None = None
    """A problem's SFT sample, for the held-out loss. That is the last measure."""
    start_plans: bool | None = None
    """`prompt.plans` for the model that the stage starts from."""

    @property
    def key(self) -> str:
        """Identifies the watched problems and their verifiers."""
        return fingerprint([(p.key, verification(p)) for p in self.problems[: self.watched]])

    def interval(self, steps: int, rollouts_a_step: int) -> int:
        """The default number of steps between validations."""
        affordable = math.ceil(_ROLLOUTS_FOR_EACH_WATCHED * self.watched / rollouts_a_step)
        return max(affordable, steps // _MOST_VALIDATIONS)

    def answer(self, problems: Sequence[Problem], writer: Writer) -> dict[str, list[Any]]:
        """The measures of greedy rollouts, with their `length` and whether they are `truncated`."""
        method = self.method(writer)
        rollouts = run_sync(
            all_of(
                roll_out(problem, method.rollout(problem.blind(), 0, 0), self.grader, wait=False)
                for problem in ranks.shard(problems)
            )
        )
        own: dict[str, Sequence[Any]] = {name: f(rollouts) for name, f in self.measures.items()}
        own["length"] = [each.trajectory.sampled_tokens for each in rollouts]
        own["truncated"] = [each.trajectory.truncated for each in rollouts]
        return {name: ranks.gather_in_order(values) for name, values in own.items()}

    def compute_loss(self, problems: Sequence[Problem], logprobs: Logprobs) -> list[float | None]:
        """Each problem's mean cross-entropy; None for one that has nothing to teach."""
        assert self.teach
        samples = list(map(self.teach, ranks.shard(problems)))
        found = iter(logprobs([sample for sample in samples if sample.target_ids]))
        return ranks.gather_in_order(
            [-fmean(next(found)) if s.target_ids else None for s in samples]
        )

    def measure(
        self,
        problems: Sequence[Problem],
        get_writer: Callable[[], Writer],
        get_logprobs: Callable[[], Logprobs],
    ) -> Metrics:
        """Each measure's mean, overall and by kind, and each problem's `scores`."""
        scores = self.answer(problems, get_writer()) if self.measures else {}
        described = {name: average(scores.pop(name)) for name in _DESCRIPTIVE if name in scores}
        if self.teach:
            scores["loss"] = self.compute_loss(problems, get_logprobs())
        return summarize(problems, scores) | described | {"scores": scores}


def summarize(problems: Sequence[Problem], scores: Scores) -> Metrics:
    """The mean of each measure over the problems that have scores, and over each kind."""

    def means(places: Sequence[int]) -> Metrics:
        found = {name: average([values[at] for at in places]) for name, values in scores.items()}
        return {**found, "problems": len(places)}

    places = range(len(next(iter(scores.values()))))
    kinds = sorted({kind for at in places if (kind := problems[at].kind)})
    by_kind = {kind: means([at for at in places if problems[at].kind == kind]) for kind in kinds}
    return means(places) | ({"by_kind": by_kind} if by_kind else {})
