"""What a search for one kind's templates returns, and the paper's search in that form."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stratagem.methods.rollouts import Rollout
from stratagem.methods.templaterl.runner import Actions


class SearchResult(NamedTuple):
    candidates: list[Actions]
    """Templates to validate, the best first."""
    seeds: int
    solved: int
    rollouts: Sequence[Rollout] = ()
    tree: Mapping[str, Any] = {"children": []}


@dataclass(frozen=True, slots=True)
class CommonestTraces:
    """Ranks templates by how many seed problems' own trees chose them as their best trace."""

    records: Sequence[Mapping[str, Any]]

    async def run(self) -> SearchResult:
        found = Counter(tuple(r["trace"]["actions"]) for r in self.records if r["trace"])
        ranked = [actions for actions, _ in found.most_common()]
        return SearchResult(ranked, len(self.records), found.total())
