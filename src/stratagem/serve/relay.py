"""Streams a reply's text to a client."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from stratagem.core.sampler import Sampler, SamplingParams
from stratagem.core.trajectory import Span


class Relay:
    """Streams each piece of text once, up to the client's first stop string."""

    def __init__(self, send: Callable[[str], None], stops: Sequence[str]) -> None:
        self.send, self.stops = send, stops
        self.text, self.stopped = "", False
        self._received = self._sent = 0

    def add(self, piece: str) -> None:
        self._received += len(piece)
        if self.stopped:
            return
        self.text += piece
        if cuts := [at for stop in self.stops if (at := self.text.find(stop, self._sent)) >= 0]:
            self.text, self.stopped = self.text[: min(cuts)], True
        # The last few characters may turn out to begin a stop string.
        self._pass_on(len(self.text) - max(map(len, self.stops), default=1) + 1)

    def catch_up(self, response: str) -> None:
        self.add(response[self._received :])

    def finish(self, response: str) -> None:
        self.catch_up(response)
        self._pass_on(len(self.text))

    def _pass_on(self, end: int) -> None:
        if end > self._sent:
            self.send(self.text[self._sent : end])
            self._sent = end


@dataclass(frozen=True, slots=True)
class Relayed:
    """Wraps the sampler of a single chain, to stream its text and end at the client's stop."""

    sampler: Sampler
    relay: Relay

    async def sample(self, context: Sequence[Span], params: SamplingParams) -> Span:
        self.relay.catch_up("".join(span.text for span in context[1:]))
        if self.relay.stopped:
            return Span(role="step", ids=(), finish="stop", context_tokens=0)
        stop = (*params.stop, *self.relay.stops)
        return await self.sampler.sample(
            context, replace(params, stop=stop, listener=self.relay.add)
        )
