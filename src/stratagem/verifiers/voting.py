"""Majority voting over answers that may be written in different ways."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from stratagem.core.problem import Problem
from stratagem.verifiers.base import Verifier
from stratagem.verifiers.maths.calculations import operands
from stratagem.verifiers.pool import Pool


@dataclass(frozen=True, slots=True)
class Vote:
    answer: str | None
    """As the first of `members` wrote it; None if nobody voted."""
    share: float
    """Of the votes cast."""
    members: tuple[int, ...]
    """The indices of the winning answers."""
    tally: Mapping[str, float]
    """The votes for each distinct answer, most first."""


def majority_vote(
    verifier: Verifier,
    problem: Problem,
    answers: Sequence[str | None],
    weights: Sequence[float] | None,
    pool: Pool,
) -> Vote:
    """The commonest answer, with equivalent ones counted together."""
    given = [verifier.ballot(problem, a) if a and a.strip() else None for a in answers]
    vote = count_votes(given, weights, partial(verifier.equivalent, problem, pool=pool))
    if not (vote.answer and operands(vote.answer)):
        return vote
    # 45 + 9 would be marked wrong, so a member that worked the value out stands for the group.
    members = tuple(sorted(vote.members, key=lambda at: bool(operands(given[at] or ""))))
    return replace(vote, answer=given[members[0]], members=members)


def count_votes(
    answers: Sequence[str | None], weights: Sequence[float] | None, same: Callable[[str, str], bool]
) -> Vote:
    """Weighted majority vote. Missing answers do not vote, and a tie goes to the first."""
    if weights is None:
        weights = [1.0] * len(answers)
    if len(weights) != len(answers) or not all(0 <= weight < math.inf for weight in weights):
        raise ValueError("A vote needs one finite weight of zero or more for each answer.")
    groups: dict[str, list[int]] = {}
    leaders: dict[str, str] = {}
    for index, answer in enumerate(answers):
        if answer is None:
            continue
        if answer not in leaders:
            leaders[answer] = next((first for first in groups if same(first, answer)), answer)
        groups.setdefault(leaders[answer], []).append(index)
    if not groups:
        return Vote(None, 0.0, (), {})
    votes = {first: math.fsum(weights[i] for i in members) for first, members in groups.items()}
    tally = dict(sorted(votes.items(), key=lambda entry: -entry[1]))
    winner, cast = next(iter(tally)), math.fsum(tally.values())
    return Vote(winner, tally[winner] / cast if cast else 0.0, tuple(groups[winner]), tally)
