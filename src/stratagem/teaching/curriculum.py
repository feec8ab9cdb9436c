"""Decides which problems a round samples, and how: more of those that fail, and less guidance as
the model learns."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from random import Random
from typing import Any, NamedTuple

from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import all_of
from stratagem.methods.rollouts import Rollout, roll_out
from stratagem.methods.writer import Writer
from stratagem.teaching.guides import Guide, PromptGuide
from stratagem.verifiers import Grader

_GUIDED_LESSONS = 16
"""A kind's first tries are guided until it has been trained on this many rollouts."""
_LEAST_WEIGHT = 0.1
_MEMORY = 0.6


@dataclass
class Progress:
    """What is known of one kind. The counts fade from round to round."""

    drawn: int = 0
    taught: int = 0
    tried: float = 1.0
    failed: float = 0.5
    rescued: float = 0.25

    @property
    def weight(self) -> float:
        """Failures count in full where further tries mend them, and by a quarter where not."""
        return _LEAST_WEIGHT + (self.rescued + (self.failed - self.rescued) / 4) / self.tried


class Try(NamedTuple):
    rollout: Rollout
    guided: bool


class Curriculum:
    def __init__(self, kinds: Mapping[str, Sequence[Problem]], seed: int) -> None:
        self.kinds, self.seed = kinds, seed
        self.progress = {kind: Progress() for kind in kinds}

    def draw(self, count: int, step: int) -> list[tuple[str, Problem]]:
        """The round's problems with their kinds. A kind's problems come in turn, shuffled anew for
        each pass. Larger kinds get more, as they have more of the test problems too."""
        weights = {kind: own.weight * len(self.kinds[kind]) for kind, own in self.progress.items()}
        total, drawn, edge = (
            sum(weights.values()),
            [],
            Random(derive_seed(self.seed, step)).random(),
        )
        for kind, weight in weights.items():
            own, problems = self.progress[kind], self.kinds[kind]
            start, edge = edge, edge + count * weight / total
            for number in range(own.drawn, own.drawn + int(edge) - int(start)):
                passes, at = divmod(number, len(problems))
                drawn.append((kind, problems[_shuffle(len(problems), self.seed, kind, passes)[at]]))
        return drawn

    def is_guided(self, kind: str) -> bool:
        return self.progress[kind].taught < _GUIDED_LESSONS

    def learn(self, outcomes: Sequence[tuple[str, bool, bool]]) -> None:
        """Take each problem's kind, whether its first try was right, and whether any was."""
        for own in self.progress.values():
            own.tried, own.failed, own.rescued = (
                _MEMORY * each for each in (own.tried, own.failed, own.rescued)
            )
        for kind, at_once, solved in outcomes:
            own = self.progress[kind]
            own.drawn, own.taught, own.tried = own.drawn + 1, own.taught + solved, own.tried + 1
            own.failed, own.rescued = own.failed + (not at_once), own.rescued + (solved > at_once)

    def state(self) -> dict[str, Any]:
        return {kind: asdict(own) for kind, own in self.progress.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.progress = {kind: Progress(**state.get(kind, {})) for kind in self.kinds}


async def attempt(
    problem: Problem,
    guide: Guide,
    guided: bool,
    writer: Writer,
    grader: Grader,
    retries: int,
    seed: int,
) -> list[Try]:
    """One greedy try and, if it fails, `retries` sampled ones, two at a time, until one is right.
    Once a kind is no longer `guided`, only every second retry is."""

    async def run(number: int) -> Try:
        helped = guided or number % 2 == 1
        own = writer if number else writer.at(0.0)
        writing = (guide if helped else PromptGuide()).rollout(
            own, problem.blind(), derive_seed(seed, number)
        )
        return Try(await roll_out(problem, writing, grader), helped and guide != PromptGuide())

    tries = [await run(0)]
    while len(tries) <= retries and not any(is_lesson(each.rollout) for each in tries):
        tries += await all_of(map(run, range(len(tries), min(len(tries) + 2, retries + 1))))
    return tries


def is_lesson(rollout: Rollout) -> bool:
    """Whether a rollout is right and ended by itself, so that it can be trained on."""
    return rollout.correct and not rollout.trajectory.truncated


@lru_cache(maxsize=64)
def _shuffle(count: int, *seed: object) -> list[int]:
    return Random(derive_seed(*seed)).sample(range(count), count)
