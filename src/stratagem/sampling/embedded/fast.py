"""Continuous batching over shared prefixes."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from stratagem.sampling.embedded.layout import Part, Pass, Piece
from stratagem.sampling.embedded.prefix_tree import PrefixTree
from stratagem.sampling.embedded.request import Request
from stratagem.sampling.embedded.runner import Runner
from stratagem.sampling.embedded.shelf import Shelf, standard_length, standard_rows

Ids = tuple[int, ...]
Lane = list[Request]
"""Requests whose tokens are the same so far. They are computed once, until they part."""

# Sequences that agree on this many uncached tokens take turns, so that those run once.
_WORTH_SHARING = 4


class FastEngine:
    """`lanes[i]` owns row i of one shelf, and the prefix `groups[i]` owns row i of the other."""

    def __init__(self, model: Any, max_rows: int, cache_bytes: int) -> None:
        self.runner = Runner(model)
        config, attention = model.config, model.base_model.layers[0].self_attn
        shape = (config.num_hidden_layers, config.num_key_value_heads, attention.head_dim)
        self.own = Shelf(*shape, self.runner.cache_dtype, model.device)
        self.shared = Shelf(*shape, self.runner.cache_dtype, model.device)
        tokens = cache_bytes // self.own.token_bytes
        self.tree = PrefixTree(tokens // 4)
        # A shelf exists twice while it is resized.
        self.shelf_tokens = (tokens - self.tree.capacity) // 2
        self.max_rows = max_rows
        self.pass_tokens = 512 if model.device.type == "cpu" else 4096
        self.lanes: list[Lane] = []
        self.groups: dict[Ids, int] = {}
        self.computed_tokens = 0
        self._group_of: dict[Request, int] = {}
        self._awaited: list[Request] = []

    @property
    def rows(self) -> list[Request]:
        return [request for lane in self.lanes for request in lane]

    def step(self, waiting: deque[Request]) -> Tensor:
        """Admit what fits, and give the next-token logits of `rows`."""
        first_new = len(self.lanes)
        admitted = self._admit(waiting) if waiting else []
        self.lanes += [lane for lane, _, _ in admitted]
        requests, leaders = self.rows, [lane[0] for lane in self.lanes]
        if self._group_of.keys() != set(requests):
            self._seat_groups(requests)
        # There is a row for every request, as any of them may part from its lane.
        self.own.fit(len(requests), max(map(_own_length, leaders)) + 1, live=first_new)

        injected = []
        for row, ((request, *_), known, states) in enumerate(admitted, first_new):
            self.own.fill(row, states)
            if missing := request.context[known:-1]:
                injected.append((row, self._piece(request, missing, known)))
        chunks = list(self._chunks(injected))
        for row, pieces in chunks[:-1]:
            self.runner.prefill(Pass([Part(pieces, row, self.own, self.shared)], pieces))

        pieces = [self._piece(r, (r.last_token,), r.last_position) for r in leaders]
        pieces += [Piece((0,), 0, group=-1)] * (standard_rows(len(pieces)) - len(pieces))
        parts = [Part(pieces, 0, self.own, self.shared)]
        # The last injected text rides along with the decoding rows, to save a pass.
        for row, riders in chunks[-1:]:
            parts.append(Part(riders, row, self.own, self.shared))
            pieces += riders
        self.computed_tokens += len(leaders)
        logits = self.runner.logits(Pass(parts, pieces))
        if len(leaders) == len(requests):
            return logits[: len(requests)]
        return logits[[row for row, lane in enumerate(self.lanes) for _ in lane]]

    def retire(self) -> None:
        """Keep the states of requests that are over, split lanes that part, and close the gaps."""
        for row in reversed(range(len(self.lanes))):
            lane = self.lanes[row]
            if any(request.over or request in self._awaited for request in lane):
                self._store(row)
            branches: dict[int, Lane] = {}
            for request in lane:
                if not request.over:
                    branches.setdefault(request.last_token, []).append(request)
            if branches:
                self.lanes[row], *parted = branches.values()
                for branch in parted:
                    self.own.move(row, len(self.lanes), _own_length(branch[0]))
                    self.lanes.append(branch)
            elif (last := self.lanes.pop()) is not lane:
                self.own.move(len(self.lanes), row, _own_length(last[0]))
                self.lanes[row] = last
        self._awaited.clear()

    def reset(self) -> None:
        self.lanes, self.groups, self._group_of = [], {}, {}
        self.tree.clear()
        self.runner.release()
        self.own.release()
        self.shared.release()

    def refresh(self) -> None:
        self.runner.refresh()

    def _admit(self, waiting: deque[Request]) -> list[tuple[Lane, int, list[Tensor]]]:
        """Take requests in order, as lanes with the states that the tree has for them."""
        admitted: dict[tuple[Ids, int], tuple[Lane, int, list[Tensor]]] = {}
        deferred = []
        leaders: dict[Ids, Request] = {}
        running = self.rows
        rows, prefixes = len(running), {request.prefix for request in running}
        longest = max(map(_final_length, running), default=0)
        longest_prefix = max(map(len, prefixes), default=0)
        while waiting and rows < self.max_rows:
            request = waiting[0]
            longest = max(longest, _final_length(request))
            longest_prefix = max(longest_prefix, len(request.prefix))
            prefixes.add(request.prefix)
            needed = standard_rows(rows + 1) * standard_length(longest)
            needed += standard_rows(len(prefixes)) * standard_length(longest_prefix)
            if rows and needed > self.shelf_tokens:
                break
            waiting.popleft()
            key = request.context, len(request.prefix)
            if key in admitted:
                admitted[key][0].append(request)
                rows += 1
                continue
            known, states = self.tree.lookup(request.context[:-1], start=len(request.prefix))
            if known + _WORTH_SHARING < len(request.context):
                leader = leaders.setdefault(request.context[: known + _WORTH_SHARING], request)
                if leader is not request:
                    self._awaited.append(leader)
                    deferred.append(request)
                    continue
            admitted[key] = [request], known, states
            rows += 1
        waiting.extendleft(reversed(deferred))
        # Rows with text to take in come last, side by side.
        return sorted(admitted.values(), key=lambda entry: len(entry[0][0].context) - entry[1])

    def _seat_groups(self, requests: Sequence[Request]) -> None:
        wanted = dict.fromkeys(request.prefix for request in requests)
        free = sorted(row for prefix, row in self.groups.items() if prefix not in wanted)
        self.groups = {prefix: row for prefix, row in self.groups.items() if prefix in wanted}
        for prefix, row in self.groups.items():
            if row >= len(self.groups):
                self.groups[prefix] = free.pop(0)
                self.shared.move(row, self.groups[prefix], len(prefix))
        self.shared.fit(len(wanted), max(map(len, wanted)), live=len(self.groups))
        missing = [prefix for prefix in wanted if prefix not in self.groups]
        while missing:
            missing = self._prefill_prefixes(missing)
        self._group_of = {request: self.groups[request.prefix] for request in requests}

    def _prefill_prefixes(self, prefixes: list[Ids]) -> list[Ids]:
        """Compute the prefixes that start differently; return those that can then reuse them."""
        leaders: dict[Ids, Ids] = {}
        work, followers = [], []
        for prefix in prefixes:
            known, states = self.tree.lookup(prefix)
            if leaders.setdefault(prefix[: known + _WORTH_SHARING], prefix) is not prefix:
                followers.append(prefix)
                continue
            self.groups[prefix] = row = len(self.groups)
            self.shared.fill(row, states)
            if known < len(prefix):
                work.append((row, Piece(prefix[known:], known)))
        for row, pieces in self._chunks(work):
            self.runner.prefill(Pass([Part(pieces, row, self.shared, None)], pieces))
        for prefix in leaders.values():
            whole = self.shared.read(self.groups[prefix], 0, len(prefix))
            self.tree.store(prefix, lambda start: whole[..., start:, :].clone())  # noqa: B023
        return followers

    def _chunks(self, work: list[tuple[int, Piece]]) -> Iterator[tuple[int, list[Piece]]]:
        """Cut work into passes of bounded size, each for neighbouring rows."""
        first_row, chunk, width = 0, list[Piece](), 0
        for row, whole in work:
            self.computed_tokens += len(whole.ids)
            for at in range(0, len(whole.ids), self.pass_tokens):
                ids = whole.ids[at : at + self.pass_tokens]
                width = max(width, len(ids))
                if row != first_row + len(chunk) or (len(chunk) + 1) * width > self.pass_tokens:
                    if chunk:
                        yield first_row, chunk
                    first_row, chunk, width = row, [], len(ids)
                chunk.append(Piece(ids, whole.position + at, whole.prefix_length, whole.group))
        if chunk:
            yield first_row, chunk

    def _piece(self, request: Request, ids: Ids, position: int) -> Piece:
        return Piece(ids, position, len(request.prefix), self._group_of[request])

    def _store(self, row: int) -> None:
        request = self.lanes[row][0]
        ids, split = (*request.context, *request.ids)[:-1], len(request.prefix)

        def states_from(start: int) -> Tensor:
            prefix = self.shared.read(self._group_of[request], start, split)
            rest = self.own.read(row, max(start - split, 0), len(ids) - split)
            return torch.cat([prefix, rest], dim=3)

        self.tree.store(ids, states_from)


def _own_length(request: Request) -> int:
    """The tokens after the prefix whose states are known."""
    return request.last_position - len(request.prefix)


def _final_length(request: Request) -> int:
    return len(request.context) - len(request.prefix) + request.max_tokens
