"""Streams a reply's text to a client, and ends sampling at the client's stop strings."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from stratagem.core.sampler import Sampler, SamplingParams
from stratagem.core.trajectory import Finish, Span


class Relay:
    """Streams each piece of text once, from the end of the prefill to the first stop string."""

    def __init__(
        self, send: Callable[[str], None], stops: Sequence[str], prefill: str = ""
    ) -> None:
        self.send, self.stops, self.prefill = send, stops, prefill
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
        self.add(response.removeprefix(self.prefill)[self._received :])

    def finish(self, response: str) -> None:
        self.catch_up(response)
        self._pass_on(len(self.text))

    def _pass_on(self, end: int) -> None:
        if end > self._sent:
            self.send(self.text[self._sent : end])
            self._sent = end


@dataclass(frozen=True, slots=True)
class Relayed:
    """Wraps a sampler, so that each rollout ends at the client's stop. A single chain streams."""

    sampler: Sampler
    relay: Relay
    roles: Collection[str]
    """Those of the spans that can be part of the reply."""
    streams: bool

    async def sample(self, context: Sequence[Span], params: SamplingParams) -> Span:
        if params.role not in self.roles:
            return await self.sampler.sample(context, params)
        relay, response = self.relay, "".join(span.text for span in context[1:])
        if any(stop in response.removeprefix(relay.prefill) for stop in relay.stops):
            # An action whose step is empty and not cut would be taken back, and the stop with it.
            finish: Finish = "length" if context[-1].role == "action" else "stop"
            return Span(role="step", ids=(), finish=finish, context_tokens=0)
        # A cued answer may be sampled twice, for token healing.
        if self.streams and params.role != "answer":
            relay.catch_up(response)
            params = replace(params, listener=relay.add)
        return await self.sampler.sample(
            context, replace(params, stop=(*params.stop, *relay.stops))
        )
