"""Resumes an interrupted search. Its requests are seeded, so it runs again from its start and gets
the stored spans back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from stratagem.core.files import Journal
from stratagem.core.formats import migrate_replayed
from stratagem.core.sampler import Sampler, SamplingParams, request_key
from stratagem.core.seeds import fingerprint
from stratagem.core.trajectory import Span


class Replay:
    """A sampler that stores each span in `journal`, and samples none that was there before."""

    def __init__(self, sampler: Sampler, journal: Journal) -> None:
        self.sampler, self.journal = sampler, journal
        journal.repair()
        self._stored = {each["request"]: each for each in map(migrate_replayed, journal)}

    async def sample(self, context: Sequence[Span], params: SamplingParams) -> Span:
        if stored := self._stored.get(key := request_key(context, params)):
            return Span.from_record(stored["span"])
        span = await self.sampler.sample(context, params)
        self.journal.append([{"request": key, "span": span.record(exact=True)}])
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
