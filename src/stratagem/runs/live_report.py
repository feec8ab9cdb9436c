"""Keeps a run's report up to date while the run works."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.progress import Activity, watching
from stratagem.report import write_report

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_PAGES = 60.0
_MOST_SHARE_OF_TIME = 0.02


@contextmanager
def reporting(folder: Path) -> Iterator[None]:
    """Write the page now and then, and at the end, also of a run that fails or is stopped."""
    due = time.monotonic() + _SECONDS_BETWEEN_PAGES

    def refresh(activity: Activity) -> None:
        nonlocal due
        if (started := time.monotonic()) >= due:
            _write(folder, activity)
            now = time.monotonic()
            due = now + max(_SECONDS_BETWEEN_PAGES, (now - started) / _MOST_SHARE_OF_TIME)

    try:
        with watching(refresh):
            yield
    finally:
        _write(folder)


def _write(folder: Path, activity: Activity | None = None) -> None:
    try:
        if not ranks.rank():
            write_report([folder], folder / "report.html", activity)
    except (StratagemError, OSError) as error:
        logger.warning("The report was not written: %s", error)
