"""Open-loop MCTS: one tree of action sequences for all the problems of a kind.

A node holds no text. Each visit runs its actions on the next problem, so a value is the accuracy of
a template over the kind, and one lucky answer decides nothing.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice, repeat
from random import Random
from typing import Any, NamedTuple, Self

from stratagem.core.problem import Problem
from stratagem.core.tasks import all_of
from stratagem.methods.rollouts import Rollout
from stratagem.methods.templaterl.actions import allowed_next
from stratagem.methods.templaterl.mcts import uct_score
from stratagem.methods.templaterl.runner import Actions, TemplateRunner
from stratagem.methods.templaterl.search import SearchResult
from stratagem.methods.templaterl.search_config import SearchConfig


class KindSearchConfig(NamedTuple):
    iterations: int
    rollouts_per_iteration: int
    min_visits: int
    """Visits before a template may be cut short, or may end the search."""
    stop_accuracy: float
    """The search ends once a template is right more often than this."""
    depth: int
    exploration: float
    reward_weight: float

    @classmethod
    def of(cls, keys: SearchConfig) -> Self:
        """From a library stage's keys, which are named for the paper's search."""
        return cls(
            iterations=keys.iterations,
            rollouts_per_iteration=keys.children,
            min_visits=keys.votes,
            stop_accuracy=keys.agreement,
            depth=keys.depth,
            exploration=keys.exploration,
            reward_weight=keys.reward_weight,
        )


@dataclass(eq=False, slots=True)
class Node:
    actions: Actions = ()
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
        below = (child for child in self.children if child.visits and child.actions != self.actions)
        return {
            "action": self.actions[-1] if self.actions else None,
            "text": "",
            "visits": self.visits,
            "value": round(self.value, 4),
            "answer": None,
            "reward": None,
            "children": [child.record() for child in below],
        }


class KindMCTS:
    def __init__(
        self,
        problems: Sequence[Problem],
        runner: TemplateRunner,
        config: KindSearchConfig,
        known: Sequence[Actions] = (),
    ) -> None:
        """`known` are routes to try first, an iteration each. UCT would seldom reach a long one."""
        self.known = [route[: config.depth] for route in known]
        self.problems, self.runner, self.config = problems, runner, config
        self.random, self.root = Random(runner.seed), Node()
        self.rollouts: list[Rollout] = []

    async def run(self) -> SearchResult:
        """Search. The candidates are the best template and those at least half as good."""
        config = self.config
        for route in islice(chain(self.known, repeat(())), config.iterations):
            paths = [self.select(route) for _ in range(config.rollouts_per_iteration)]
            self.rollouts += await all_of(
                self._simulate(nodes, len(self.rollouts) + at) for at, nodes in enumerate(paths)
            )
            if any(
                leaf.visits >= config.min_visits and leaf.value > config.stop_accuracy
                for leaf in self.root.leaves()
            ):
                break
        ranked = sorted(self.root.leaves(), key=self._score, reverse=True)
        solved = [leaf for leaf in ranked if leaf.value]
        good = (leaf for leaf in solved if 2 * _smoothed_mean(leaf) >= _smoothed_mean(solved[0]))
        return SearchResult(
            candidates=[leaf.actions for leaf in good],
            seeds=len({each.problem.key for each in self.rollouts}),
            solved=len({each.problem.key for each in self.rollouts if each.correct}),
            rollouts=self.rollouts,
            tree=self.root.record(),
        )

    def select(self, route: Actions = ()) -> list[Node]:
        """Descend along `route`, and then by UCT, to a terminal node, and count the visit."""
        nodes = [self.root]
        while not (node := nodes[-1]).terminal:
            node.children = node.children or self._expand(node)
            given = [
                each for each in node.children if route and each.actions == route[: len(nodes)]
            ]
            nodes.append(max(given or node.children, key=partial(self._uct, node)))
        for node in nodes:
            node.visits += 1
        return nodes

    def _uct(self, parent: Node, child: Node) -> float:
        # Progressive widening: a template is cut short only once it has been tried whole.
        if (
            not child.visits
            and child.actions == parent.actions
            and parent.visits < self.config.min_visits
        ):
            return -math.inf
        return uct_score(child, parent, self.config.exploration)

    def _expand(self, node: Node) -> list[Node]:
        actions = self.runner.actions
        paths = [(*node.actions, name) for name in allowed_next(actions, node.actions)]
        self.random.shuffle(paths)
        children = [
            Node(path, len(path) >= self.config.depth or not allowed_next(actions, path))
            for path in paths
        ]
        return [*children, Node(node.actions, terminal=True)] if node.actions else children

    async def _simulate(self, nodes: Sequence[Node], number: int) -> Rollout:
        problem = self.problems[number % len(self.problems)]
        rollout = await self.runner.run(problem, nodes[-1].actions, number)
        for node in nodes:
            node.rewards.append(rollout.score)
        return rollout

    def _score(self, leaf: Node) -> float:
        """TemplateRL's Eq. 6: reward against length."""
        b = self.config.reward_weight
        return b * _smoothed_mean(leaf) - (1 - b) * len(leaf.actions)


def _smoothed_mean(leaf: Node) -> float:
    """The mean reward with two failures added, so that 6 of 8 ranks above 1 of 1."""
    return sum(leaf.rewards) / (len(leaf.rewards) + 2)
