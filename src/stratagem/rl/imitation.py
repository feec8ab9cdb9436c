"""Imitation: a cross-entropy term on correct rollouts, which also teaches their injected text."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.core.training import TrainingSample
from stratagem.core.trajectory import Span
from stratagem.rl.rollouts import Group


def imitate(
    spans: Sequence[Span], weight: float, end_of_turn: int | None, **terms: Any
) -> TrainingSample:
    """A sample that teaches the whole response from its first action or sampled token, and then
    the end of the turn. `terms` are its other loss terms, as in `TrainingSample.of`."""
    # A stop string ended it, so append EOS as a target, or the model learns to repeat its answer.
    is_open = spans[-1].finish in ("stop", None) and spans[-1].author != "environment"
    if is_open and end_of_turn is not None:
        spans = (*spans, Span(role="cue", ids=(end_of_turn,)))
    starts = (at for at, span in enumerate(spans) if span.weight or span.role == "action")
    first = next(starts, len(spans))
    weights = [weight * (at >= first and s.author != "environment") for at, s in enumerate(spans)]
    return TrainingSample.of(spans, ce=weights, **terms)


def teach_cue(
    spans: Sequence[Span], weight: float, end_of_turn: int | None, **terms: Any
) -> TrainingSample:
    """A sample that also teaches the cue before its answer, and the end of the turn after it."""
    weights = [0.0] * (len(spans) - 2) + [weight, 0.0]
    if spans[-1].finish == "stop" and end_of_turn is not None:
        spans, weights = (*spans, Span(role="cue", ids=(end_of_turn,))), [*weights, weight]
    return TrainingSample.of(spans, ce=weights, **terms)


class Demonstrations:
    """Off-policy demonstrations: if no rollout in a group is correct, a correct one from the search
    is added as an SFT sample.

    Without them, a kind whose first groups fail is taught nothing while the others change the
    model, and it may never be right again.
    """

    def __init__(
        self, records: Iterable[Mapping[str, Any]], problems: Sequence[Problem], prompter: Prompter
    ) -> None:
        """`records` are stored rollouts of `problems`."""
        self.prompter, by_id = prompter, {problem.id: problem for problem in problems}
        self._found = defaultdict[tuple[str | None, str], list[tuple[Problem, Any]]](list)
        for record in records:
            if record["template"] and (problem := by_id.get(record["problem"])):
                self._found[problem.kind, record["template"]].append((problem, record["spans"]))

    def choose(self, group: Group, seed: int) -> list[Span]:
        """A correct rollout of the group's kind, under one of its templates; empty without one."""
        keys = dict.fromkeys((r.problem.kind, r.trajectory.template or "") for r in group)
        if not (found := [each for key in keys for each in self._found.get(key, ())]):
            return []
        problem, records = Random(seed).choice(found)
        spans = (replace(Span.from_record(each), temperature=1.0) for each in records[1:])
        return [self.prompter.prompt(problem), *spans]
