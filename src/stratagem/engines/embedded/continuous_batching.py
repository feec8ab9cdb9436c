"""Continuous batching: requests join and leave the batch at every decode step."""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from stratagem.engines.embedded.kv_cache import KVCache, standard_rows, standard_shape
from stratagem.engines.embedded.layout import Part, Pass, Piece
from stratagem.engines.embedded.prefix_cache import PrefixCache
from stratagem.engines.embedded.request import Request
from stratagem.engines.embedded.runner import Frozen, Runner
from stratagem.engines.embedded.scheduler import (
    needed_shapes,
    slots,
    to_preempt,
    usable_tokens,
    with_headroom,
)
from stratagem.models.probe import KVShape

Ids = tuple[int, ...]
Seq = list[Request]
"""One sequence: requests with identical tokens so far, which share a row until they diverge."""

# Of sequences that share this many uncached tokens, one prefills and the rest wait to reuse it.
_WORTH_SHARING = 4
# About the most attention scores that a prefill pass computes in one layer.
_MAX_SCORES = 2**28


class ContinuousBatchDecoder:
    """Decode with continuous batching, over two KV caches.

    `shared` has a row for each prompt prefix, and `own` a row for the later tokens of each of
    `seqs`. With the prefix cache they stay within `cache_bytes`, unless one request alone needs
    more. Requests that outgrow it are preempted, and recomputed when they are readmitted.
    """

    def __init__(
        self,
        model: Any,
        shape: KVShape,
        max_rows: int,
        cache_bytes: int,
        frozen: Frozen | None = None,
    ) -> None:
        self.runner = Runner(model, frozen or Frozen())
        self.own = KVCache(*shape, self.runner.cache_dtype, model.device)
        self.shared = KVCache(*shape, self.runner.cache_dtype, model.device)
        tokens = cache_bytes // self.own.token_bytes
        self.capacity = usable_tokens(tokens, shape.layers)
        self._prefix_cache_tokens = tokens // 4
        self.prefix_cache = PrefixCache(self._prefix_cache_tokens)
        self.max_rows = max_rows
        self.pass_tokens = 512 if model.device.type == "cpu" else 4096
        self.seqs: list[Seq] = []
        self.groups: dict[Ids, int] = {}
        self.computed_tokens = 0
        self.preemptions = 0
        self.memory_limited = False
        """Whether a request has had to wait for memory."""
        self._query_heads = model.config.get_text_config().num_attention_heads
        self._running: list[Request] = []
        """In order of admission."""
        self._group_of: dict[Request, int] = {}
        self._awaited: list[Request] = []

    @property
    def rows(self) -> list[Request]:
        return [request for seq in self.seqs for request in seq]

    def step(self, waiting: deque[Request]) -> Tensor:
        """Admit and prefill what fits, then decode. Returns logits [len(rows), vocabulary]."""
        preempted = self._preempt(waiting)
        first_new = len(self.seqs)
        admitted = self._admit(waiting) if waiting and not preempted else []
        self.seqs += [seq for seq, _ in admitted]
        requests, leaders = self.rows, [seq[0] for seq in self.seqs]
        if self._group_of.keys() != set(requests):
            self._assign_prefix_rows(requests, first_new)
        else:
            self._resize(self.groups, first_new)

        injected = []
        for row, ((request, *_), cached) in enumerate(admitted, first_new):
            # The prefix cache may have evicted some of these tokens to make room for the rows.
            known = self._restore(self.own, row, request.tokens[:cached], len(request.prefix))
            if missing := request.tokens[known:-1]:
                injected.append((row, self._piece(request, missing, known)))
        chunks = list(self._chunks(injected, self.own.length, self.shared.length))
        # The last prefill chunk joins the decode batch to save a pass, unless that would cost the
        # batch its CUDA graph.
        apart = len(chunks) if self.runner.graph_runner else len(chunks) - 1
        for row, pieces in chunks[:apart]:
            self.runner.prefill(Pass([Part(pieces, row, self.own, self.shared)], pieces))

        pieces = [self._piece(r, (r.last_token,), r.last_position) for r in leaders]
        pieces += [Piece((0,), 0, group=-1)] * (standard_rows(len(pieces)) - len(pieces))
        parts = [Part(pieces, 0, self.own, self.shared)]
        for row, prefill in chunks[apart:]:
            parts.append(Part(prefill, row, self.own, self.shared))
            pieces += prefill
        self.computed_tokens += len(leaders)
        logits = self.runner.logits(Pass(parts, pieces))
        if len(leaders) == len(requests):
            return logits[: len(requests)]
        return logits[[row for row, seq in enumerate(self.seqs) for _ in seq]]

    def retire(self) -> None:
        """Move finished requests to the prefix cache, fork diverged sequences and compact rows."""
        for row in reversed(range(len(self.seqs))):
            seq = self.seqs[row]
            if any(request.over or request in self._awaited for request in seq):
                self._store(row)
            branches: dict[int, Seq] = {}
            for request in seq:
                if not request.over:
                    branches.setdefault(request.last_token, []).append(request)
            if branches:
                self.seqs[row], *parted = branches.values()
                for branch in parted:
                    self.own.move(row, len(self.seqs), _own_length(branch[0]))
                    self.seqs.append(branch)
            else:
                self._remove_seq(row)
        self._running = [request for request in self._running if not request.over]
        self._awaited.clear()

    def reset(self) -> None:
        self.seqs, self.groups, self._group_of = [], {}, {}
        self._running, self._awaited = [], []
        self.prefix_cache.clear()
        self.runner.release()
        self.own.release()
        self.shared.release()

    def refresh(self) -> None:
        self.runner.refresh()

    def _preempt(self, waiting: deque[Request]) -> bool:
        """Requeue requests until the rest have room for their next token. True if any were."""
        running = self._running
        # Finished requests' prefixes may still have rows, so this errs on the safe side.
        if not running or slots(*needed_shapes(running, self.groups)) <= self.capacity:
            return False
        preempted = to_preempt(running, self.capacity)
        if not preempted:
            return False
        del running[-len(preempted) :]
        waiting.extendleft(preempted)
        for row in reversed(range(len(self.seqs))):
            self.seqs[row] = [request for request in self.seqs[row] if request not in preempted]
            if not self.seqs[row]:
                self._remove_seq(row)
        self.preemptions += len(preempted)
        self.memory_limited = True
        return True

    def _remove_seq(self, row: int) -> None:
        last = self.seqs.pop()
        if row < len(self.seqs):
            self.own.move(len(self.seqs), row, _own_length(last[0]))
            self.seqs[row] = last

    def _admit(self, waiting: deque[Request]) -> list[tuple[Seq, int]]:
        """Admit requests in order. Returns each new sequence and its number of cached tokens."""
        running = self._running
        if len(running) >= self.max_rows:
            return []
        admitted: dict[tuple[Ids, int], tuple[Seq, int]] = {}
        deferred = []
        leaders: dict[Ids, Request] = {}
        prefixes = {request.prefix for request in running}
        longest = max((with_headroom(r, len(r.prefix)) for r in running), default=0)
        longest_prefix = max(map(len, prefixes), default=0)
        while waiting and len(running) < self.max_rows:
            request = waiting[0]
            longest = max(longest, with_headroom(request, len(request.prefix)))
            longest_prefix = max(longest_prefix, len(request.prefix))
            prefixes.add(request.prefix)
            own = standard_shape(len(running) + 1, longest)
            shared = standard_shape(len(prefixes), longest_prefix)
            if running and slots(own, shared) > self.capacity:
                self.memory_limited = True
                break
            waiting.popleft()
            tokens = request.tokens
            key = tokens, len(request.prefix)
            if key not in admitted:
                known = self.prefix_cache.lookup(tokens[:-1], start=len(request.prefix))[0]
                # A preempted request is never deferred, as later ones would take its place.
                if known + _WORTH_SHARING < len(tokens) and not request.ids:
                    leader = leaders.setdefault(tokens[: known + _WORTH_SHARING], request)
                    if leader is not request:
                        self._awaited.append(leader)
                        deferred.append(request)
                        continue
                admitted[key] = [], known
            admitted[key][0].append(request)
            running.append(request)
        waiting.extendleft(reversed(deferred))
        # Rows that need a prefill come last, so that they are adjacent.
        return sorted(admitted.values(), key=lambda entry: entry[0][0].length - entry[1])

    def _resize(self, prefixes: Collection[Ids], live_seqs: int) -> None:
        """Fit the KV caches to the running requests, and the prefix cache to the memory left."""
        needed = needed_shapes(self._running, prefixes)
        own, shared = self.own.preferred(needed[0]), self.shared.preferred(needed[1])
        if slots(own, shared) > self.capacity:
            own, shared = needed
        if (own, shared) == (self.own.shape, self.shared.shape):
            return
        # The prefix cache needs twice its capacity while it stores.
        spare = max(self.capacity - slots(own, shared), 0)
        self.prefix_cache.resize(min(self._prefix_cache_tokens, spare // 2))
        # Whatever shrinks does so before anything grows.
        if slots(own) < slots(self.own.shape):
            self.own.resize(own, live_seqs)
        self.shared.resize(shared, len(self.groups))
        self.own.resize(own, live_seqs)

    def _assign_prefix_rows(self, requests: Sequence[Request], live_seqs: int) -> None:
        wanted = dict.fromkeys(request.prefix for request in requests)
        free = sorted(row for prefix, row in self.groups.items() if prefix not in wanted)
        self.groups = {prefix: row for prefix, row in self.groups.items() if prefix in wanted}
        for prefix, row in self.groups.items():
            if row >= len(self.groups):
                self.groups[prefix] = free.pop(0)
                self.shared.move(row, self.groups[prefix], len(prefix))
        self._resize(wanted, live_seqs)
        missing = [prefix for prefix in wanted if prefix not in self.groups]
        while missing:
            missing = self._prefill_prefixes(missing)
        self._group_of = {request: self.groups[request.prefix] for request in requests}

    def _prefill_prefixes(self, prefixes: list[Ids]) -> list[Ids]:
        """Prefill the prefixes that start differently. Returns the rest, which can reuse them."""
        leaders: dict[Ids, Ids] = {}
        work, followers = [], []
        for prefix in prefixes:
            known = self.prefix_cache.lookup(prefix)[0]
            if leaders.setdefault(prefix[: known + _WORTH_SHARING], prefix) is not prefix:
                followers.append(prefix)
                continue
            self.groups[prefix] = row = len(self.groups)
            self._restore(self.shared, row, prefix[:known], 0)
            if known < len(prefix):
                work.append((row, Piece(prefix[known:], known)))
        for row, pieces in self._chunks(work, self.shared.length, 0):
            self.runner.prefill(Pass([Part(pieces, row, self.shared, None)], pieces))
        for prefix in leaders.values():
            read = partial(self.shared.read, self.groups[prefix], end=len(prefix))
            self.prefix_cache.store(prefix, read)
        return followers

    def _restore(self, cache: KVCache, row: int, ids: Ids, start: int) -> int:
        """Copy the prefix cache's KV for `ids[start:]` into a row. Returns where the hit ends."""
        # These are views, which would keep evicted nodes in memory if they were held for longer.
        known, states = self.prefix_cache.lookup(ids, start)
        cache.fill(row, states)
        return known

    def _chunks(
        self, work: list[tuple[int, Piece]], own_keys: int, prefix_keys: int
    ) -> Iterator[tuple[int, list[Piece]]]:
        """Chunked prefill: split `work` into passes of bounded size, each over adjacent rows."""
        scores = _MAX_SCORES // self._query_heads
        most = max(min(self.pass_tokens, scores // (own_keys + prefix_keys)), 1)
        first_row, chunk, width, groups = 0, list[Piece](), 0, Counter[int]()
        for row, whole in work:
            self.computed_tokens += len(whole.ids)
            for at in range(0, len(whole.ids), most):
                ids = whole.ids[at : at + most]
                width = max(width, len(ids))
                groups[whole.group] += 1
                # For the product with the prefixes, each group is padded to the largest.
                padded = len(groups) * standard_rows(max(groups.values()))
                full = (len(chunk) + 1) * width > most or padded * width * prefix_keys > scores
                if full or row != first_row + len(chunk):
                    if chunk:
                        yield first_row, chunk
                    first_row, chunk, width, groups = row, [], len(ids), Counter([whole.group])
                chunk.append(Piece(ids, whole.position + at, whole.prefix_length, whole.group))
        if chunk:
            yield first_row, chunk

    def _piece(self, request: Request, ids: Ids, position: int) -> Piece:
        return Piece(ids, position, len(request.prefix), self._group_of[request])

    def _store(self, row: int) -> None:
        request = self.seqs[row][0]
        ids, split = request.tokens[:-1], len(request.prefix)

        def states_from(start: int) -> Tensor:
            states, middle = self.own.new_piece(len(ids) - start), max(split - start, 0)
            if middle:
                self.shared.read(self._group_of[request], start, split, states[..., :middle, :])
            self.own.read(row, max(start - split, 0), len(ids) - split, states[..., middle:, :])
            return states

        self.prefix_cache.store(ids, states_from)


def _own_length(request: Request) -> int:
    """The number of tokens after the prefix that are in the KV cache."""
    return request.last_position - len(request.prefix)
