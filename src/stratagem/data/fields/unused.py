"""Name the columns that look like part of the prompt or of the reply, and are not read."""

import logging
import re

from stratagem.data.fields.columns import Columns, folded
from stratagem.data.fields.schema import Schema
from stratagem.data.options import Options
from stratagem.data.rows import excerpt

_OF_PROMPT = re.compile(
    r"^(?:input|instruction|title|sentence|story|premise|hypothesis|hint|tool)s?$"
    r"|context|passage|history|systemprompt"
)
_OF_REPLY = re.compile(r"reasoning|thinking|thought|reply|response|completion|output|chosen")


def warn_of_unused(schema: Schema, columns: Columns, options: Options) -> None:
    # A user who maps a field has chosen among its columns.
    patterns = [_OF_PROMPT] if options.question is options.system is options.history is None else []
    patterns += [_OF_REPLY] if options.solution is options.thought is None else []
    unused = [
        excerpt(key)
        for key in schema.find_unused(columns.keys)
        if any(pattern.search(folded(key)) for pattern in patterns)
        and any(isinstance(cell := row.cells.get(key), str | list) and cell for row in columns.rows)
    ]
    if unused:
        logging.getLogger(__name__).warning(
            "%s: the model is neither shown nor taught %s. To use a column, name it in "
            "::question=A+B, ::thought= or ::solution=.",
            *(columns.source, ", ".join(unused)),
        )
