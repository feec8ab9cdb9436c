"""The choice among a workbook's sheets or a JSON file's lists."""

from collections.abc import Sequence
from pathlib import Path

from stratagem.core.errors import StratagemError, suggest
from stratagem.data.options import Options


def choose_table(path: Path, names: Sequence[str], likely: Sequence[str], options: Options) -> str:
    """`likely` are the tables that have a column for the question."""
    if options.table is not None:
        if options.table in names:
            return options.table
        raise StratagemError(
            f"{path}: there is no table '{options.table}'. {suggest(options.table, names)}"
        )
    candidates = likely or names
    if len(candidates) > 1:
        raise StratagemError(
            f"{path}: several tables could hold the problems ({', '.join(candidates[:20])}). "
            f"Choose one by adding ::table={candidates[0]} to the source."
        )
    return candidates[0]
