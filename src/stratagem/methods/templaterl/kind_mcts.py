"""Open-loop MCTS: one tree of action sequences for all the problems of a kind.

A node holds no text. Each visit follows its path on the next problem, so a value is the accuracy of
a strategy over the kind, and one lucky answer decides nothing.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any

from stratagem.core.problem import Problem
from stratagem.core.tasks import all_of
from stratagem.methods.templaterl.actions import allowed_next
from stratagem.methods.templaterl.mcts import uct_score
from stratagem.methods.templaterl.search_config import SearchConfig
from stratagem.methods.templaterl.trials import Path, Trial, Trials


@dataclass(eq=False, slots=True)
class Node:
    path: Path = ()
    terminal: bool = False
    """Whether the answer is given here. If actions may follow too, this is a child of its own."""
    children: list["Node"] = field(default_factory=list)
    visits: int = 0
    """Counts the rollouts under way too, which spreads an iteration's over the tree."""
    rewards: list[float] = field(default_factory=list)

    @property
    def value(self) -> float:
        return sum(self.rewards) / max(len(self.rewards), 1)

    def leaves(self) -> Iterator["Node"]:
        if self.terminal:
            yield self
        for child in self.children:
            yield from child.leaves()

    def record(self) -> dict[str, Any]:
        below = (child for child in self.children if child.visits and child.path != self.path)
        return {
            "action": self.path[-1] if self.path else None,
            "text": "",
            "visits": self.visits,
            "value": round(self.value, 4),
            "answer": None,
            "reward": None,
            "children": [child.record() for child in below],
        }


class KindMCTS:
    def __init__(self, problems: Sequence[Problem], trials: Trials, config: SearchConfig) -> None:
        self.problems, self.trials, self.config = problems, trials, config
        self.random, self.root = Random(trials.seed), Node()
        self.tried: list[Trial] = []

    async def run(self) -> list[Path]:
        """Search, and return the best path and those at least half as good, best first."""
        config = self.config
        for _ in range(config.iterations):
            paths = [self.select() for _ in range(config.children)]
            self.tried += await all_of(
                self._simulate(nodes, len(self.tried) + at) for at, nodes in enumerate(paths)
            )
            if any(
                leaf.visits >= config.votes and leaf.value > config.agreement
                for leaf in self.root.leaves()
            ):
                break
        ranked = sorted(self.root.leaves(), key=self._score, reverse=True)
        solved = [leaf for leaf in ranked if leaf.value]
        return [leaf.path for leaf in solved if 2 * _shrunk(leaf) >= _shrunk(solved[0])]

    def select(self) -> list[Node]:
        """Descend by UCT to a terminal node, and count the visit."""
        nodes = [self.root]
        while not (node := nodes[-1]).terminal:
            node.children = node.children or self._expanded(node)
            nodes.append(max(node.children, key=partial(self._uct, node)))
        for node in nodes:
            node.visits += 1
        return nodes

    def _uct(self, parent: Node, child: Node) -> float:
        # Progressive widening: a route is cut short only once it has been tried whole.
        if not child.visits and child.path == parent.path and parent.visits < self.config.votes:
            return -math.inf
        return uct_score(child, parent, self.config.exploration)

    def _expanded(self, node: Node) -> list[Node]:
        actions = self.trials.actions
        paths = [(*node.path, name) for name in allowed_next(actions, node.path)]
        self.random.shuffle(paths)
        children = [
            Node(path, len(path) >= self.config.depth or not allowed_next(actions, path))
            for path in paths
        ]
        return [*children, Node(node.path, terminal=True)] if node.path else children

    async def _simulate(self, nodes: Sequence[Node], number: int) -> Trial:
        problem = self.problems[number % len(self.problems)]
        trial = await self.trials.one(problem, nodes[-1].path, number)
        for node in nodes:
            node.rewards.append(0.0 if trial.verdict.failure else trial.verdict.reward)
        return trial

    def _score(self, leaf: Node) -> float:
        """TemplateRL's Eq. 6: reward against length."""
        b = self.config.reward_weight
        return b * _shrunk(leaf) - (1 - b) * len(leaf.path)


def _shrunk(leaf: Node) -> float:
    """The mean reward with two failures added, so that 6 of 8 ranks above 1 of 1."""
    return sum(leaf.rewards) / (len(leaf.rewards) + 2)
