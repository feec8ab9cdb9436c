"""The right rollouts of a search by kind, which stand in where a group of RL has none.

Without them, a kind whose first groups fail is taught nothing while the others change the model,
and it may never be right again.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from random import Random

from stratagem.core.files import Journal
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.core.trajectory import Span, Trajectory


class Demonstrations:
    def __init__(self, journal: Path, seeds: Sequence[Problem], prompter: Prompter) -> None:
        """`journal` is that of the search, and `seeds` are the problems that it was given."""
        self.prompter = prompter
        self._paths = defaultdict[tuple[str | None, str], list[tuple[Problem, str]]](list)
        by_question = defaultdict(list)
        for problem in seeds:
            by_question[problem.question].append(problem)
        # A later record of a kind replaces one from other settings.
        for record in {r["kind"]: r for r in Journal(journal) if "paths" in r}.values():
            for path in record["paths"]:
                # Problems that differ only in an image or in options cannot be told apart here.
                if path["template"] and len(found := by_question[path["question"]]) == 1:
                    [problem] = found
                    self._paths[problem.kind, path["template"]].append((problem, path["solution"]))

    def __call__(self, group: Sequence[Trajectory], seed: int) -> tuple[Span, ...]:
        """A right rollout of the group's kind, under one of its templates; empty without one."""
        keys = dict.fromkeys((each.problem.kind, each.template or "") for each in group)
        if not (paths := [path for key in keys for path in self._paths.get(key, ())]):
            return ()
        problem, response = Random(seed).choice(paths)
        return self.prompter.prompt(problem), self.prompter.inject(response, "action")
