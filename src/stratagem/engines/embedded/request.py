"""The state of one generation request: its tokens so far, stop conditions and result."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import takewhile

from stratagem.core.prompts import Prompter
from stratagem.core.sampler import SamplingParams
from stratagem.core.trajectory import Finish, Span, context_ids


class Request:
    def __init__(
        self,
        context: Sequence[Span],
        params: SamplingParams,
        prompter: Prompter,
        begun: Span | None = None,
    ) -> None:
        """`begun` is the unfinished span that an earlier request for the same thing gave."""
        self.context = context_ids(context)
        injected = context_ids(takewhile(lambda span: not span.sampled, context))
        # What the rollouts of a group, or of many problems, have in common. The last token is
        # left to each of them, as running it gives the first logits.
        self.prefix = injected[: context[0].common_length or -1] if context else ()
        self.continues = len(injected) < len(self.context)
        self.params = params
        self.images = context[0].images if context else None
        self.max_tokens = min(params.max_tokens, prompter.context_length - len(self.context))
        self.ids = list(begun.ids) if begun else []
        self.logprobs = list(begun.logprobs or ()) if begun else []
        self.entropy = (begun.entropy or 0.0) if begun else 0.0
        self.finish: Finish | None = None if self.max_tokens > 0 else "length"
        self.result: asyncio.Future[Span] = asyncio.get_running_loop().create_future()
        self._prompter = prompter
        self._streamed = 0
        # A token holds a byte or more, so a new stop string lies within this many last tokens.
        self._stop_window = max((len(stop.encode()) + 1 for stop in params.stop), default=0)

    @property
    def over(self) -> bool:
        """Whether it has finished, or was cancelled by its caller."""
        return self.finish is not None or self.result.done()

    @property
    def tokens(self) -> tuple[int, ...]:
        """The context and what has been sampled so far."""
        return (*self.context, *self.ids) if self.ids else self.context

    @property
    def length(self) -> int:
        return len(self.context) + len(self.ids)

    @property
    def last_token(self) -> int:
        return self.ids[-1] if self.ids else self.context[-1]

    @property
    def last_position(self) -> int:
        return self.length - 1

    def accept(self, token: int, logprob: float, entropy: float) -> None:
        self.ids.append(token)
        self.logprobs.append(logprob)
        self.entropy += entropy
        if token in self._prompter.eos_ids:
            self.finish = "eos"
        elif self._stop_window and self._reached_stop():
            self.finish = "stop"
        elif len(self.ids) >= self.max_tokens:
            self.finish = "length"
        if self.params.listener and self.finish != "eos":
            self._stream(self.params.listener)

    def span(self) -> Span:
        shown = self.ids[:-1] if self.finish == "eos" else self.ids
        return Span(
            role="step",
            ids=tuple(self.ids),
            text=self._prompter.decode(shown, after=self.context),
            weight=1.0,
            logprobs=tuple(self.logprobs),
            temperature=self.params.temperature,
            entropy=self.entropy,
            finish=self.finish,
        )

    def _stream(self, listener: Callable[[str], None]) -> None:
        before = (*self.context[-4:], *self.ids[max(self._streamed - 4, 0) : self._streamed])
        text = self._prompter.decode(self.ids[self._streamed :], after=before)
        # A character may take several tokens.
        if not text.endswith("\ufffd"):
            self._streamed = len(self.ids)
            listener(text)

    def _reached_stop(self) -> bool:
        before = self.context if len(self.ids) <= self._stop_window else ()
        tail = self._prompter.decode(self.ids[-self._stop_window :], after=before)
        return any(stop in tail for stop in self.params.stop)
