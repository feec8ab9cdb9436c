"""Bounds the rollouts under way by a vLLM server's KV cache.

Between two chunks, a rollout's keys stay in the server's prefix cache only while there is room.
With more rollouts than that, every chunk would compute its whole context again.
"""

import asyncio
import heapq
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count


@dataclass(order=True, slots=True)
class Ticket:
    """One request's claim, over all its chunks. An earlier step goes first, then the older."""

    step: int
    number: int
    prompt: Hashable = field(compare=False)
    prompt_tokens: int = field(compare=False)
    tokens: int = field(default=0, compare=False)
    """Those after the prompt, which it does not share."""
    turn: asyncio.Future[None] | None = field(default=None, compare=False)
    admitted: bool = field(default=False, compare=False)


class Admission:
    def __init__(self, capacity: float) -> None:
        self._capacity, self._used = capacity, 0
        self._prompts = Counter[Hashable]()
        self._waiting: list[Ticket] = []
        self._numbers = count()

    @contextmanager
    def ticket(self, step: int, prompt: tuple[int, ...]) -> Iterator[Ticket]:
        ticket = Ticket(step, next(self._numbers), hash(prompt), len(prompt))
        try:
            yield ticket
        finally:
            self._release(ticket)
            self._admit()

    async def reserve(self, ticket: Ticket, tokens: int) -> None:
        """Wait for room for the request to grow to this many tokens after its prompt."""
        self._release(ticket)
        ticket.tokens, ticket.turn = tokens, asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, ticket)
        self._admit()
        await ticket.turn

    def _admit(self) -> None:
        while self._waiting:
            ticket = self._waiting[0]
            if ticket.turn and not ticket.turn.cancelled():
                if self._used and self._used + self._cost(ticket) > self._capacity:
                    return
                self._used += self._cost(ticket)
                self._prompts[ticket.prompt] += 1
                ticket.admitted = True
                ticket.turn.set_result(None)
            heapq.heappop(self._waiting)

    def _release(self, ticket: Ticket) -> None:
        if ticket.admitted:
            self._prompts[ticket.prompt] -= 1
            self._used -= self._cost(ticket)
            ticket.admitted = False

    def _cost(self, ticket: Ticket) -> int:
        return ticket.tokens + (0 if self._prompts[ticket.prompt] else ticket.prompt_tokens)
