"""Decides which problems a round samples, and how: more of those that fail, and less guidance as
the model learns."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from random import Random
from typing import Any

from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import all_of
from stratagem.methods.rollouts import roll_out
from stratagem.methods.writer import Writer
from stratagem.teaching.guides import Guide, GuideChoice, PromptGuide
from stratagem.teaching.race import Record, is_right
from stratagem.teaching.slips import has_slip
from stratagem.verifiers import Grader

_GUIDED_LESSONS = 16
"""A kind's first tries are guided until it has been trained on this many rollouts."""
_LEAST_WEIGHT = 0.1
_MEMORY = 0.6
_FAILING = 0.15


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

    def is_failing(self, kind: str) -> bool:
        own = self.progress[kind]
        return own.failed / own.tried > _FAILING

    def learn(self, outcomes: Sequence[tuple[str, bool, bool]]) -> None:
        """Take each problem's kind, whether its first try was right, and whether any was."""
        for own in self.progress.values():
            own.tried, own.failed, own.rescued = (
                max(_MEMORY * own.tried, 1e-9),
                _MEMORY * own.failed,
                _MEMORY * own.rescued,
            )
        for kind, at_once, solved in outcomes:
            own = self.progress[kind]
            own.drawn, own.taught, own.tried = own.drawn + 1, own.taught + solved, own.tried + 1
            own.failed, own.rescued = own.failed + (not at_once), own.rescued + (solved > at_once)

    def credit(self, kind: str, lessons: int) -> None:
        """Count lessons that came from elsewhere, such as the race."""
        self.progress[kind].taught += lessons

    def state(self) -> dict[str, Any]:
        return {kind: asdict(own) for kind, own in self.progress.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.progress = {kind: Progress(**state.get(kind, {})) for kind in self.kinds}


@dataclass(frozen=True)
class Attempts:
    """How a round tries the problems of one kind."""

    guide: Guide
    guided: bool
    """Whether every try is guided. If not, only every second retry is."""
    choice: GuideChoice
    writer: Writer
    grader: Grader
    retries: int

    async def run(self, problem: Problem, seed: int) -> list[Record]:
        """A greedy try and, until one is a `lesson`, sampled retries, two at a time."""
        tries = [await self._try(problem, 0, seed)]
        while len(tries) <= self.retries and not any(each["lesson"] for each in tries):
            numbers = range(len(tries), min(len(tries) + 2, self.retries + 1))
            tries += await all_of(self._try(problem, number, seed) for number in numbers)
        return tries

    async def _try(self, problem: Problem, number: int, seed: int) -> Record:
        guide = self.guide if self.guided or number % 2 else PromptGuide()
        writer = self.writer if number else self.writer.at(0.0)
        writing = guide.rollout(writer, problem.blind(), derive_seed(seed, number))
        record = (await roll_out(problem, writing, self.grader)).record()
        lesson = is_lesson(record, self.choice)
        return record | {"guided": guide != PromptGuide(), "lesson": lesson}


def is_lesson(record: Mapping[str, Any], choice: GuideChoice) -> bool:
    """Whether a stored rollout can be trained on: it is right, and not by luck or by a cue at the
    cap."""
    text = "".join(span["text"] for span in record["spans"][1:] if "turns" not in span)
    has_called = any("turns" in span for span in record["spans"])
    is_guess = not has_called and any(each.turns for each in choice.examples)
    return is_right(record) and not (is_guess or (choice.checks_sums and has_slip(text)))


@lru_cache(maxsize=64)
def _shuffle(count: int, *seed: object) -> list[int]:
    return Random(derive_seed(*seed)).sample(range(count), count)
