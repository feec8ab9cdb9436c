"""The interface of a learned scorer. Strategies call it, and `trainer.scorer` implements it."""

from collections.abc import Sequence
from typing import Literal, Protocol

from stratagem.core.trajectory import Trajectory

Part = Literal["plan", "answer"]
"""How far a scored response has got: to the end of its plan, or to its own end."""


class Scorer(Protocol):
    @property
    def fingerprint(self) -> str: ...

    def score(self, part: Part, trajectories: Sequence[Trajectory]) -> list[float]:
        """For each trajectory, the chance that its answer is right, or will be."""
