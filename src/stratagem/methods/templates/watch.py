"""Library files that a person may edit while training runs."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.files import write_text
from stratagem.methods.templates.changes import edited
from stratagem.methods.templates.library import Library
from stratagem.methods.templates.library_file import library_text, parse_library, save_library

logger = logging.getLogger(__name__)


class Watch:
    """Training writes none of the files until it ends, so it never races with an editor."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        """`run` names the run's own library, which alone is ever written."""
        self.files = files
        self.texts = {name: ranks.once(partial(_read, path)) for name, path in files.items()}
        """Each file as it was when last valid."""
        self._broken: dict[str, str | None] = {}

    def applied(self, library: Library) -> Library:
        """`library`, with any edits since the last call."""
        for name, path in self.files.items():
            text, before = ranks.once(partial(_read, path)), self.texts.get(name)
            if text == before or text == self._broken.get(name, before):
                continue
            try:
                after = parse_library(library_text(path) if text is None else text, path)
            except (StratagemError, OSError) as error:
                logger.warning("%s Training goes on with the last good library.", error)
                self._broken[name] = text
                continue
            library = edited(library, parse_library(before, path) if before else after, after)
            self.texts[name] = text
            logger.info("Took up the edit of %s.", path)
        return library

    def hand_back(self, library: Library) -> Library:
        """Write what training has made of the run's library, with the person's comments."""
        library, path, good = self.applied(library), self.files["run"], self.texts["run"]

        def write() -> None:
            if (text := _read(path)) and text != good:
                write_text(aside := path.with_suffix(".broken.toml"), text)
                logger.warning("The edit that could not be read is kept in %s.", aside)
            save_library(library, path, *[good] if good else [])

        ranks.once(write)
        return library


def _read(path: Path) -> str | None:
    """None for a file that is missing, or is not text."""
    try:
        return library_text(path)
    except (StratagemError, OSError):
        return None
