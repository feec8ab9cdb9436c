"""Results on standard output; progress and warnings on standard error."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from itertools import zip_longest
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# rich takes a millisecond for a row.
_MOST_LAID_OUT = 200


def printable(text: object) -> str:
    """Data and model output as inert text: no terminal escape survives."""
    return _CONTROL.sub(lambda found: ascii(found.group())[1:-1], str(text))


def prints_aside() -> AbstractContextManager[object]:
    """What a user's verifier prints goes to standard error, and leaves the results readable."""
    return redirect_stdout(sys.stderr)


def say(text: object = "") -> None:
    print(printable(text))


def print_json(record: Mapping[str, Any]) -> None:
    print(json.dumps(record))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(map(printable, row)) for row in rows]
    if len(cells) > _MOST_LAID_OUT:
        return _print_plainly([list(header), *cells])
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)


def _print_plainly(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    for row in rows:
        print("   ".join(map(str.ljust, row, widths)).rstrip())
