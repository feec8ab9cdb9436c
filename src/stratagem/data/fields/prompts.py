"""Read a row as an exchange: its question, what comes before it, and its reply."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from stratagem.data.fields.cells import block_of, is_empty, text_of
from stratagem.data.fields.chat import Exchange, as_exchange, as_messages, read_history
from stratagem.data.fields.columns import Column, first_value, folded
from stratagem.data.fields.golds import gold_text, marked_gold
from stratagem.data.fields.images import geometry3k_diagram, images_in
from stratagem.data.fields.schema import Schema
from stratagem.data.rows import Row

_LEFT_OPEN = re.compile(
    r"(?:[:{]|<(?!\|)[\w:]+>|\[[A-Z]+\])$|<(think|answer)>(?!.*</\1>)", re.DOTALL
)
_LONGEST_OPENING = 500


def read_exchange(row: Row, schema: Schema) -> tuple[Exchange, str | None]:
    """Return the row's exchange, and its prefill."""
    chat, question, prefill = Exchange(), "", None
    earlier = read_history(first_value(schema.history, row)) if schema.history else []
    for names in schema.question:
        value = _agreed_value(row, names) if len(names) > 1 else names[0].read(row)
        if messages := as_messages(value):
            # An answer or a solution in a column of its own belongs to the last question.
            keep_question = bool(schema.answer or schema.solution)
            chat, earlier = as_exchange([*earlier, *messages], keep_question) or chat, []
            if chat.assistant and _is_prefill(chat, names[0], row, schema):
                chat, prefill = chat._replace(assistant=""), chat.assistant
            value = chat.user
        elif isinstance(value, list) and all(isinstance(line, str) for line in value):
            value = "\n".join(value)
        question = _joined(question, block_of(value))
    if earlier:
        chat = as_exchange([*earlier, {"role": "user", "content": question}]) or chat
        question = chat.user
    cells = [*(column.read(row) for column in schema.images), *chat.images]
    images = images_in(cells, row.origin) if cells else geometry3k_diagram(row.origin)
    if not question and not images:
        columns = " + ".join(f"'{names[0]}'" for names in schema.question)
        raise ValueError(f"the question ({columns}) is empty. Fill it in or remove the row.")
    stated = first_value(schema.system, row)
    system = chat.system or (text_of(stated) if isinstance(stated, str) else "")
    reply = _read_reply(first_value(schema.solution, row), question) or chat
    thought = _join_steps(first_value(schema.thought, row)) if schema.thought else ""
    if not reply.assistant and not schema.solution:
        reply, thought = Exchange(assistant=thought), ""
    return chat._replace(
        user=question,
        system=system,
        images=tuple(images),
        assistant=reply.assistant,
        thought=reply.thought or thought,
        calls=reply.calls or chat.calls,
    ), prefill


def _read_reply(cell: Any, question: str) -> Exchange | None:
    if cell is None:
        return None
    if chat := as_exchange(cell):
        # The last reply of a longer chat answers another question.
        return Exchange() if chat.history and chat.user != question else chat
    return Exchange(assistant=_join_steps(cell))


def _join_steps(cell: Any) -> str:
    steps = cell if isinstance(cell, list) else [cell]
    if any(isinstance(step, Mapping) for step in steps):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "\n\n".join(filter(None, (block_of(step, is_reply=True) for step in steps)))


def _is_prefill(exchange: Exchange, column: Column, row: Row, schema: Schema) -> bool:
    """Whether a chat's last message is the start of a reply, rather than a worked solution."""
    reply = exchange.assistant
    if exchange.continues:
        return True
    if len(reply) <= _LONGEST_OPENING and _LEFT_OPEN.search(reply) and not marked_gold(reply):
        return True
    if folded(column) != "prompt" or marked_gold(reply):
        return False
    # A column of prompts holds no solutions, unless the message gives the answer away.
    try:
        gold = gold_text(first_value(schema.answer, row))
    except ValueError:
        return True
    if not gold:
        return first_value(schema.solution, row) is not None
    return not re.search(rf"(?<!\w){re.escape(gold)}(?!\w)", reply, re.IGNORECASE)


def _agreed_value(row: Row, columns: Sequence[Column]) -> Any:
    filled = [(c, value) for c in columns if not is_empty(value := c.read(row))]
    for other, value in filled[1:]:
        first, expected = filled[0]
        if str(value).split() != str(expected).split():
            raise ValueError(
                f"the columns '{first}' and '{other}' differ, and either could be the question. "
                f"Add ::question={first}, ::question={other} or ::question={other}+{first}."
            )
    return filled[0][1] if filled else None


def _joined(start: str, rest: str) -> str:
    if not rest or rest.startswith(start):
        return rest or start
    # Without a full stop, a space would run two sentences together.
    is_prose = start[-1] in ".,?!" and "\n" not in start and not rest[0].isspace()
    return f"{start} {rest}" if is_prose else f"{start}\n{rest}"
