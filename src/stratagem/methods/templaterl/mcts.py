"""Monte Carlo tree search (MCTS) over actions, for one seed problem (TemplateRL, Section 3.1)."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from random import Random
from statistics import fmean
from typing import Any, Protocol

from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import all_of
from stratagem.core.trajectory import Trajectory
from stratagem.methods.templaterl.actions import act, allowed_next
from stratagem.methods.templaterl.search_config import SearchConfig
from stratagem.methods.writer import Writer, final_answer
from stratagem.verifiers import Grader


@dataclass(eq=False, slots=True)
class Node:
    trajectory: Trajectory
    actions: tuple[str, ...] = ()
    children: list["Node"] = field(default_factory=list)
    expanded: bool = False
    terminal: bool = False
    visits: int = 0
    value: float = 0.0
    answer: str | None = None
    """The majority answer of the node's votes."""
    reward: float | None = None
    """The majority's share of the votes; None until the node has voted."""
    verified: bool = False
    """Whether the verifier passed one of the node's answers."""

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def record(self) -> dict[str, Any]:
        return {
            "action": self.actions[-1] if self.actions else None,
            "text": "".join(span.text for span in self.trajectory.spans[1:][-2:]),
            "visits": self.visits,
            "value": round(self.value, 4),
            "answer": self.answer,
            "reward": self.reward,
            "children": [child.record() for child in self.children],
        }


class Visited(Protocol):
    """What UCT reads of a node, in this tree or in a kind's."""

    visits: int

    @property
    def value(self) -> float: ...


def uct_score(child: Visited, parent: Visited, exploration: float) -> float:
    """UCT: Q + w sqrt(ln N(parent) / N), from TemplateRL's Appendix C.1. Unvisited come first."""
    if not child.visits:
        return math.inf
    return child.value + exploration * math.sqrt(math.log(parent.visits) / child.visits)


class MCTS:
    def __init__(
        self, problem: Problem, writer: Writer, grader: Grader, config: SearchConfig, seed: int
    ) -> None:
        self.problem, self.writer, self.grader, self.config = problem, writer, grader, config
        self.seed = seed
        self.random = Random(seed)
        self.root = Node(writer.start(problem))
        self.verifies = bool(problem.verifier) or config.reward == "verifier"

    async def run(self) -> Node | None:
        """Search, and return the best trace, or None when the problem stays unsolved."""
        for _ in range(self.config.iterations):
            path = self.select()
            if not path[-1].terminal:
                path += await self.expand(path[-1])
            path += await self.simulate(path[-1])
            self.backpropagate(path)
        return self.best_trace()

    def select(self) -> list[Node]:
        path = [self.root]
        while (node := path[-1]).expanded and node.children:
            uct = partial(uct_score, parent=node, exploration=self.config.exploration)
            path.append(max(node.children, key=uct))
        return path

    async def expand(self, node: Node) -> list[Node]:
        """Give a node its children, and return the one to simulate from."""
        if node is not self.root and not node.visits:
            return []
        # A child that an earlier simulation left behind counts as one of them.
        untried = self._untried(node)
        count = min(self.config.children - len(node.children), len(untried))
        names = self.random.sample(untried, count)
        grown = await asyncio.gather(*(self._child(node, name) for name in names))
        fresh = [child for child in grown if child]
        node.children += fresh
        node.expanded = True
        return (fresh or node.children)[:1]

    async def simulate(self, node: Node) -> list[Node]:
        """Take random actions to a terminal node. The nodes stay, so their votes are reused."""
        path: list[Node] = []
        while True:
            await self._vote(node)
            if not node.terminal and not node.children:
                child = await self._child(node, self.random.choice(self._untried(node)))
                node.children += [child] if child else []
                node.terminal = child is None
            if node.terminal:
                return path
            node = node.children[0]
            path.append(node)

    def backpropagate(self, path: list[Node]) -> None:
        """Q(parent) = (1 - a) Q(parent) + a Q(child), from TemplateRL's Appendix C.1."""
        rate = self.config.backup_rate
        path[-1].value = path[-1].reward or 0.0
        for parent, child in zip(path[-2::-1], path[::-1], strict=False):
            parent.value = (1 - rate) * parent.value + rate * child.value
        for node in path:
            node.visits += 1

    def best_trace(self) -> Node | None:
        """The correct trace with the best b * reward - (1 - b) * length (TemplateRL, Eqs. 5, 6)."""
        traces = [node for node in self.root.walk() if node.terminal and node.answer is not None]
        if self.verifies:
            traces = [node for node in traces if node.verified]
        elif not self.problem.checkable:
            answers, weights = [node.answer for node in traces], [n.reward or 0 for n in traces]
            vote = self.grader.vote(answers, weights, problem=self.problem)
            traces = [traces[member] for member in vote.members]
        else:
            traces = [n for n in traces if self.grader.check(self.problem, n.answer).correct]
        b = self.config.reward_weight
        return max(
            traces,
            key=lambda node: b * (node.reward or 0) - (1 - b) * len(node.actions),
            default=None,
        )

    def _untried(self, node: Node) -> list[str]:
        tried = {child.actions[-1] for child in node.children}
        return [n for n in allowed_next(self.config.actions, node.actions) if n not in tried]

    async def _child(self, node: Node, name: str) -> Node | None:
        """Sample the child for an action (TemplateRL, Eq. 4). None if it gives no step."""
        actions, action = (*node.actions, name), self.config.actions[name]
        seed = derive_seed(self.seed, actions)
        stepped = await act(self.writer, node.trajectory, name, action, seed)
        if len(stepped.spans) == len(node.trajectory.spans):
            return None
        ended = len(actions) >= self.config.depth or not allowed_next(self.config.actions, actions)
        last = ended or self.writer.room(stepped) <= 0
        return Node(stepped, actions, terminal=last)

    async def _vote(self, node: Node) -> None:
        if node.reward is not None or node is self.root:
            return
        seeds = [derive_seed(self.seed, node.actions, vote) for vote in range(self.config.votes)]
        answered = await asyncio.gather(*(self.writer.answer(node.trajectory, s) for s in seeds))
        if self.verifies:
            return await self._verify(node, answered)
        answers = [final_answer(trajectory) for trajectory in answered]
        vote = self.grader.vote(answers, problem=self.problem)
        # Missing answers count against the share: one answer in eight is no consensus.
        node.answer, node.reward = vote.answer, len(vote.members) / len(answers)
        node.terminal = node.terminal or node.reward > self.config.agreement

    async def _verify(self, node: Node, answered: list[Trajectory]) -> None:
        """Reward by the verifier's mean score, as free-form answers always are: few agree."""
        copies = Counter((each.reply, each.cut_off) for each in answered)
        verdicts = await all_of(self.grader.verdict(self.problem, *each) for each in copies)
        scores = [0.0 if each.failure else each.reward for each in verdicts]
        best = verdicts[scores.index(max(scores))]
        node.answer, node.verified = best.extracted, best.correct
        node.reward = fmean(scores, list(copies.values()))
        node.terminal = node.terminal or node.reward > self.config.agreement
