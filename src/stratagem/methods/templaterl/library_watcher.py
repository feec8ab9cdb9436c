"""Watches library files for a user's edits while training runs."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.files import write_text
from stratagem.methods.templaterl.changes import apply_edit
from stratagem.methods.templaterl.library import Library
from stratagem.methods.templaterl.library_file import as_text, parse_library, read_library_text

logger = logging.getLogger(__name__)


def adopted_copy(library: Path) -> Path:
    """The path of the source file's last applied version, against which edits are found."""
    return library.with_name(".library-source.toml")


class LibraryFileWatcher:
    """Applies edits of the run's library and of its source file. It writes the run's library only
    when training ends, so it never races with an editor, and never writes the source."""

    def __init__(self, run: Path, source: Path | None, stage: Path) -> None:
        self.files, self.stage = {"run": run, **({"source": source} if source else {})}, stage
        self.texts = ranks.on_rank_zero(
            lambda: {"run": _read_valid(run), "source": _read_valid(adopted_copy(run))}
        )
        """Each file as it was when last taken up."""
        self._broken: dict[str, str | None] = {}

    def apply_edits(self, library: Library) -> Library:
        """`library`, with any edits since the last call."""
        for name, path in self.files.items():
            text, before = ranks.on_rank_zero(partial(_read, path)), self.texts[name]
            if text == before or text == self._broken.get(name, before):
                continue
            try:
                after = parse_library(read_library_text(path) if text is None else text, path)
            except (StratagemError, OSError) as error:
                logger.warning("%s Training goes on with the last good library.", error)
                self._broken[name] = text
                continue
            library = apply_edit(library, parse_library(before, path) if before else after, after)
            self.texts[name] = text
            logger.info("Took up the edit of %s.", path)
        return library

    def hand_back(self, library: Library, steps: int) -> Library:
        """Write the trained library to the run's file, keeping the user's comments."""
        library, path, good = self.apply_edits(library), self.files["run"], self.texts["run"]

        def write() -> None:
            if (text := _read(path)) and text != good:
                write_text(aside := path.with_suffix(".broken.toml"), text)
                logger.warning("The edit that could not be read is kept in %s.", aside)
            write_text(path, text := as_text(library, *[good] if good else []))
            if source := self.texts["source"]:
                write_text(adopted_copy(path), source)
            write_text(self._written_after(steps), text)

        ranks.on_rank_zero(write)
        return library

    def resume(self, library: Library, texts: dict[str, str | None], steps: int) -> Library:
        """The library to resume from: the one written at this step, if the stage ended there."""
        self.texts = texts
        if not (written := _read_valid(self._written_after(steps))):
            return library
        self.texts = {"run": written, "source": _read_valid(adopted_copy(self.files["run"]))}
        return parse_library(written, self.files["run"])

    def _written_after(self, steps: int) -> Path:
        return self.stage / f".library-after-{steps}.toml"


def _read(path: Path) -> str | None:
    """The file's text; None if it is missing, or is not text."""
    with suppress(StratagemError, OSError):
        return read_library_text(path)
    return None


def _read_valid(path: Path) -> str | None:
    with suppress(StratagemError, OSError):
        parse_library(text := read_library_text(path), path)
        return text
    return None
