"""Gathers a run's verified rollouts as worked solutions, from which plans are distilled."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

from stratagem.core.problem import Problem
from stratagem.methods.kinds import find_kinds, sort_into_kinds
from stratagem.teaching.race import is_right
from stratagem.teaching.slips import has_slip


def gather_routes(
    problems: Sequence[Problem], records: Iterable[Mapping[str, Any]]
) -> list[Problem]:
    """A copy of each problem for every guide under which it was solved, with that rollout as its
    solution. The kinds take turns, and a kind's problems with the most routes come first."""
    routes = defaultdict[str, dict[object, str]](dict)
    for record in filter(is_right, records):
        text = "".join(span["text"] for span in record["spans"][1:]).strip()
        if "key" in record and not has_slip(text):
            routes[record["key"]][record.get("guide")] = text
    by_kind = (
        [
            replace(problem, solution=solution)
            for problem in sorted(own, key=lambda each: -len(set(routes[each.key].values())))
            for solution in dict.fromkeys(routes[problem.key].values()) or [problem.solution]
        ]
        for own in sort_into_kinds(problems, find_kinds(problems)).values()
    )
    return list(filter(None, chain(*zip_longest(*by_kind))))
