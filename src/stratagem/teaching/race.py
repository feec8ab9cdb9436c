"""The race of guides: each answers the same problems of a kind, and those that trail drop out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from stratagem.core.files import Journal
from stratagem.core.problem import Problem
from stratagem.core.tools import Turn, has_failed_call
from stratagem.teaching.guides import BUILT_IN, WORKED, GuideChoice, WorkedExample
from stratagem.teaching.slips import has_slip

Record = dict[str, Any]

HEAT = 6
"""Problems that each guide still in the race answers at a time."""
SOLVED = 0.75
"""A kind whose best guide is right this often needs no further ones."""
WEAK = 0.5
_START = 0.1
_BEHIND = 3
_TOKENS_OF_WORKING = 48


class Entry(NamedTuple):
    """A problem that a guide has to answer."""

    kind: str
    guide: str
    problem: Problem


@dataclass
class KindRace:
    """The race for one kind. Guides may enter late, and then catch up on the same problems."""

    name: str
    problems: Sequence[Problem]
    guides: dict[str, GuideChoice] = field(default_factory=dict)
    records: dict[str, list[Record]] = field(default_factory=dict)
    """Each guide's rollouts, in the order of the problems."""
    out: set[str] = field(default_factory=set)

    def enter(self, name: str, guide: GuideChoice) -> None:
        self.guides[name], self.records[name] = guide, []

    def entries(self) -> list[Entry]:
        """The next heat: further problems for each guide that is still in, while several are. The
        tuned model answers two heats' at once and no more, as it has to be trained for that."""
        return [
            Entry(self.name, name, problem)
            for name in self.running
            if len(self.running) > 1 or not self._is_settled(name)
            for problem in self._next_problems(name)
        ]

    def _next_problems(self, name: str) -> list[Problem]:
        """Those that are ahead wait for the latecomers."""
        behind = (
            n for n in self.running if n != "tuned" and self._unseen(n)[len(self.records[n]) :]
        )
        least = min((len(self.records[each]) for each in behind), default=0)
        end = 2 * HEAT if name == "tuned" else least + HEAT
        return self._unseen(name)[len(self.records[name]) : end]

    def _is_settled(self, name: str) -> bool:
        """A worked method needs no second heat to be trusted."""
        return len(self.records[name]) >= (HEAT if name in WORKED else 2 * HEAT)

    def _unseen(self, name: str) -> list[Problem]:
        """The problems without those that the guide shows as its examples."""
        shown = {each.question for each in self.guides[name].examples}
        return [problem for problem in self.problems if problem.statement() not in shown]

    @property
    def running(self) -> list[str]:
        return [name for name in self.guides if name not in self.out]

    @property
    def leader(self) -> str:
        """The guide with the best accuracy. Where the model does poorly by itself, worked examples
        and bare answers get a start: training improves on a sound method, and on answers that are
        all right, more than on the model's own luck."""
        unaided = self.accuracy("none") if "none" in self.records else 0

        def rank(name: str) -> tuple[float, int]:
            below = SOLVED if name in WORKED else WEAK if name == "answers" else 0
            start = _START * (unaided < below and self.accuracy(name) > 0)
            return self.accuracy(name) + start, -(BUILT_IN.index(name) if name in BUILT_IN else 0)

        return max(self.running, key=rank)

    def accuracy(self, name: str) -> float:
        return sum(self._right(name)) / max(len(self.records[name]), 1)

    @property
    def is_perfect(self) -> bool:
        return self.accuracy(self.leader) == 1

    def drop_losers(self, most: int) -> None:
        """Keep at most `most` guides, and none that is three problems behind the leader. A leader
        that solves the kind ends its race, once it is settled."""
        leader = self.leader
        is_won = self._is_settled(leader) and self.accuracy(leader) >= SOLVED
        others = sorted(set(self.running) - {leader}, key=lambda n: (-self.accuracy(n), n))
        for place, name in enumerate(others, 2):
            behind = (self.accuracy(leader) - self.accuracy(name)) * len(self.records[name])
            if is_won or place > most or round(behind) >= _BEHIND:
                self.out.add(name)

    @property
    def needs_steps(self) -> bool:
        """Whether "step by step" is worth its tokens. Not beside a worked method, if the model
        shows its working unasked."""
        lengths = [each["tokens"] for each in self.records.get("none", ())]
        works_unasked = bool(lengths) and median(lengths) >= _TOKENS_OF_WORKING
        return not (works_unasked and self.guides.keys() & set(WORKED))

    def failure(self) -> Record | None:
        """One of the leader's wrong rollouts."""
        return next((each for each in self.records[self.leader] if not is_right(each)), None)

    def scores(self) -> dict[str, tuple[int, int]]:
        return {
            name: (sum(self._right(name)), len(own)) for name, own in self.records.items() if own
        }

    def _right(self, name: str) -> list[bool]:
        return list(map(is_right, self.records[name]))


def read_heats(files: Iterable[Path]) -> Iterator[Record]:
    """The rollouts that races have stored."""
    return (each for file in files for heat in Journal(file) for each in heat["rollouts"])


def is_right(record: Mapping[str, Any]) -> bool:
    """Whether a stored rollout is right and ended by itself, not at the cap."""
    return bool(record["status"] == "correct" and not record["truncated"])


def pick_examples(records: Sequence[Record], count: int) -> tuple[WorkedExample, ...]:
    """Of the model's own right rollouts, short ones."""
    shortest = sorted(_worked(records), key=lambda each: (len(each.turns), len(each.solution)))
    # The very shortest are often guesses.
    return tuple(shortest[max(len(shortest) - count, 0) // 3 :][:count])


def pick_fullest(records: Sequence[Record], count: int) -> tuple[WorkedExample, ...]:
    """Of a teacher's right solutions, those with the most lines. Short ones skip steps, or are of
    an easy case."""
    fullest = sorted(_worked(records), key=lambda e: (len(e.turns), -e.solution.count("\n")))
    return tuple(fullest[:count])


def _worked(records: Sequence[Record]) -> Iterator[WorkedExample]:
    """The right rollouts that show sound working, or call a tool."""
    for each in filter(is_right, records):
        solution, turns = each["reply"].strip(), _sound_turns(each)
        if (turns or "\n" in solution) and not has_slip(solution):
            yield WorkedExample(question=each["question"], solution=solution, turns=turns)


def _sound_turns(record: Record) -> tuple[Turn, ...]:
    """An episode's calls and results, without the turns that failed and were then corrected."""
    turns = (span.get("turns", ()) for span in record.get("spans", ()))
    return tuple(turn for own in turns if not has_failed_call(own) for turn in own)
