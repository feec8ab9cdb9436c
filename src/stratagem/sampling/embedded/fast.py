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

# Sequences that agree on this many uncached tokens take turns, so that those run once.
_WORTH_SHARING = 4


class FastEngine:
    """`rows[i]` owns row i of one shelf, and the prefix `groups[i]` owns row i of the other."""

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
        self.rows: list[Request] = []
        self.groups: dict[Ids, int] = {}
        self.computed_tokens = 0
        self._group_of: dict[Request, int] = {}
        self._awaited: list[Request] = []

    def step(self, waiting: deque[Request]) -> Tensor:
        """Admit what fits, and give the next-token logits of `rows`."""
        first_new = len(self.rows)
        admitted = self._admit(waiting) if waiting else []
        if admitted or self._group_of.keys() != set(self.rows):
            self._seat_groups([request for request, _, _ in admitted])
        self.rows += [request for request, _, _ in admitted]
        longest = max(request.last_position - len(request.prefix) for request in self.rows) + 1
        self.own.fit(len(self.rows), longest, live=first_new)

        injected = []
        for row, (request, known, states) in enumerate(admitted, first_new):
            self.own.fill(row, states)
            if missing := request.context[known:-1]:
                injected.append((row, self._piece(request, missing, known)))
        chunks = list(self._chunks(injected))
        for row, pieces in chunks[:-1]:
            self.runner.prefill(Pass([Part(pieces, row, self.own, self.shared)], pieces))

        pieces = [self._piece(r, (r.last_token,), r.last_position) for r in self.rows]
        pieces += [Piece((0,), 0, group=-1)] * (standard_rows(len(pieces)) - len(pieces))
        parts = [Part(pieces, 0, self.own, self.shared)]
        # The last injected text rides along with the decoding rows, to save a pass.
        for row, riders in chunks[-1:]:
            parts.append(Part(riders, row, self.own, self.shared))
            pieces += riders
        self.computed_tokens += len(self.rows)
        return self.runner.logits(Pass(parts, pieces))[: len(self.rows)]

    def retire(self) -> None:
        """Keep the states of the rows that are over, and give their places to the last rows."""
        for row in reversed(range(len(self.rows))):
            request = self.rows[row]
            if request.over or request in self._awaited:
                self._store(row)
            if request.over:
                last = self.rows.pop()
                if last is not request:
                    self.own.move(len(self.rows), row, last.last_position - len(last.prefix))
                    self.rows[row] = last
        self._awaited.clear()

    def reset(self) -> None:
        self.rows, self.groups, self._group_of = [], {}, {}
        self.tree.clear()
        self.runner.release()
        self.own.release()
        self.shared.release()

    def refresh(self) -> None:
        self.runner.refresh()

    def _admit(self, waiting: deque[Request]) -> list[tuple[Request, int, list[Tensor]]]:
        """Take requests in order, each with the states that the tree has for it."""
        admitted: list[tuple[Request, int, list[Tensor]]] = []
        deferred = []
        leaders: dict[Ids, Request] = {}
        prefixes = {request.prefix for request in self.rows}
        longest = max(map(_final_length, self.rows), default=0)
        longest_prefix = max(map(len, prefixes), default=0)
        while waiting and (rows := len(self.rows) + len(admitted)) < self.max_rows:
            request = waiting[0]
            longest = max(longest, _final_length(request))
            longest_prefix = max(longest_prefix, len(request.prefix))
            prefixes.add(request.prefix)
            needed = standard_rows(rows + 1) * standard_length(longest)
            needed += standard_rows(len(prefixes)) * standard_length(longest_prefix)
            if rows and needed > self.shelf_tokens:
                break
            waiting.popleft()
            known, states = self.tree.lookup(request.context[:-1], start=len(request.prefix))
            if known + _WORTH_SHARING < len(request.context):
                leader = leaders.setdefault(request.context[: known + _WORTH_SHARING], request)
                if leader is not request:
                    self._awaited.append(leader)
                    deferred.append(request)
                    continue
            admitted.append((request, known, states))
        waiting.extendleft(reversed(deferred))
        # Rows with text to take in come last, side by side.
        return sorted(admitted, key=lambda entry: len(entry[0].context) - entry[1])

    def _seat_groups(self, arriving: Sequence[Request]) -> None:
        requests = [*self.rows, *arriving]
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
        request = self.rows[row]
        ids, split = (*request.context, *request.ids)[:-1], len(request.prefix)

        def states_from(start: int) -> Tensor:
            prefix = self.shared.read(self._group_of[request], start, split)
            rest = self.own.read(row, max(start - split, 0), len(ids) - split)
            return torch.cat([prefix, rest], dim=3)

        self.tree.store(ids, states_from)


def _final_length(request: Request) -> int:
    return len(request.context) - len(request.prefix) + request.max_tokens
