"""Lets an interrupted search go on where it was. Its requests are seeded, so it is run again from
its start, and gets the stored spans back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stratagem.core.files import Journal
from stratagem.core.sampler import Sampler, SamplingParams
from stratagem.core.seeds import fingerprint
from stratagem.core.trajectory import Span, context_ids

_STORED = (
    *("ids", "text", "weight", "logprobs", "temperature", "entropy", "finish"),
    *("reasoning", "only_reasoning", "left_out", "context_tokens"),
)


class Replay:
    """A sampler that stores each span in `journal`, and samples none that was there before."""

    def __init__(self, sampler: Sampler, journal: Journal) -> None:
        self.sampler, self.journal = sampler, journal
        journal.repair()
        self._stored = {each.pop("request"): each for each in journal}

    async def sample(self, context: Sequence[Span], params: SamplingParams) -> Span:
        settings = params.max_tokens, params.seed, params.temperature, params.top_p, params.stop
        key = fingerprint(context_ids(context), [span.text for span in context], settings)
        if stored := self._stored.get(key):
            return Span(role="step", **{name: _frozen(value) for name, value in stored.items()})
        span = await self.sampler.sample(context, params)
        self.journal.append([{"request": key, **{name: getattr(span, name) for name in _STORED}}])
        return span


def spans_folder(journal: Path) -> Path:
    """Where the spans of a search's unfinished trees are kept."""
    return journal.with_suffix(".unfinished")


@contextmanager
def replaying(sampler: Sampler, journal: Path, *tree: object) -> Iterator[Replay]:
    """A `Replay` for the `tree`, of the search that `journal` records. Its spans are deleted once
    the block has ended well."""
    file = spans_folder(journal) / f"{fingerprint(*tree)}.jsonl"
    yield Replay(sampler, Journal(file))
    file.unlink(missing_ok=True)


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
