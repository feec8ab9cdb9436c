"""Recognise a column that rates each row's reply as good or bad, as in KTO's data."""

import re
from dataclasses import replace
from typing import Any

from stratagem.data.fields.columns import Columns, first_value, folded
from stratagem.data.fields.golds import marked_gold
from stratagem.data.fields.names import REPLY
from stratagem.data.fields.prompts import read_exchange
from stratagem.data.fields.schema import Schema
from stratagem.data.options import Options
from stratagem.data.rows import Row

_RATING = "kto_tag=is_correct=desirable=accepted=correct label"
_TRUTH = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
_STATED = {**_TRUTH, "yes": True, "positive": True, "no": False, "negative": False}


def add_rating(schema: Schema, columns: Columns, options: Options) -> Schema:
    """Return the schema with its rating column, which is then no answer."""
    found = columns.best(_RATING)[:1]
    if (
        not found
        or schema.choices
        or schema.option_columns
        or (options.answer and found == schema.answer)
    ):
        return schema
    rows = [row for row in columns.rows if first_value(found, row) is not None]
    ratings = [_read_truth(first_value(found, row)) for row in rows]
    if not rows or None in ratings:
        return schema
    if folded(found[0]) == "label":
        # A `label` may as well be the answer to a question of yes or no.
        replies = [_read_reply(row, schema) for row in rows]
        is_reply = not schema.solution or schema.solution[0] in columns.named(*REPLY.split())
        stated = [_STATED.get(re.split(r"\W", marked_gold(r) or r)[0].lower()) for r in replies]
        is_class = len(set(zip(replies, ratings, strict=True))) <= 2 < len(rows)
        has_replies = any(replies) if is_reply else any(map(marked_gold, replies))
        if not has_replies or stated == ratings or is_class:
            return schema
    return replace(schema, rating=found, answer=tuple(c for c in schema.answer if c not in found))


def is_rejected(row: Row, schema: Schema) -> bool:
    return bool(schema.rating) and _read_truth(first_value(schema.rating, row)) is False


def _read_truth(cell: Any) -> bool | None:
    return _TRUTH.get(str(cell).strip().lower())


def _read_reply(row: Row, schema: Schema) -> str:
    try:
        return read_exchange(row, schema)[0].assistant
    except ValueError as error:
        raise row.error(error) from None
