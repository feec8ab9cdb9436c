"""Read a row's gold answer, worked solution and numeric tolerance."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from fractions import Fraction
from functools import cached_property
from typing import Any

from stratagem.core.problem import AnswerType
from stratagem.data.fields.columns import Column, first_value
from stratagem.data.fields.golds import (
    aliases_in,
    as_list,
    bare_gold,
    gold_text,
    is_goal,
    is_placeholder,
    is_terse,
    list_type,
    marked_gold,
    shows_working,
    structured,
    unwrapped,
)
from stratagem.data.fields.numbers import DecimalMark, decimal_mark, delocalised
from stratagem.data.fields.schema import Schema
from stratagem.data.options import Options
from stratagem.data.rows import Row, warn_about
from stratagem.verifiers.countdown import find_puzzle
from stratagem.verifiers.json_values import find_json, has_json_object

# GSM8K's <<2*3=6>>. Code such as `cout << n; cin >> m` has spaces or names between the marks.
_CALCULATOR_NOTE = re.compile(r"<<[-+*/().\d]++=[-/.,e\d]++>>")


class AnswerReader:
    """Reads each row's answer. Conventions such as the decimal mark are inferred from all rows."""

    def __init__(self, rows: Sequence[Row], schema: Schema, options: Options) -> None:
        self._rows = rows
        self._schema = schema
        self._options = options

    def warn_if_ambiguous(self) -> None:
        values = [(row, first_value(self._schema.answer, row)) for row in self._rows]
        warn_about(
            [row for row, value in values if isinstance(value, date)],
            "the answer is a date. Spreadsheets turn 1/2 or 3-4 into dates: if that "
            "happened, format the column as text and type it again.",
        )
        if not self._options.purpose.needs_gold:
            return
        warn_about(
            [row for row, _ in values if self._parts(row)],
            "the answer is a list, and every part of it is required. If the parts are "
            "alternatives, add ::answer_list=any; if their order is free, ::answer_type=set.",
        )

    def refuse_bare_targets(self) -> None:
        """Refuse puzzles whose gold is the number to be reached: copying it would be rewarded."""
        is_inferred = self._options.purpose.needs_gold and self._options.answer is None
        if is_inferred and all(map(self._has_bare_target, self._rows)):
            raise self._rows[0].error(
                "the row has numbers and a target. Add ::verifier=countdown if an expression of "
                f"them must make the target, or ::answer={self._schema.answer[0]} if the target "
                "itself is the answer."
            )

    def _has_bare_target(self, row: Row) -> bool:
        if not self.is_puzzle(row) and (puzzle := find_puzzle(row.cells)):
            with suppress(ValueError, ZeroDivisionError):
                return Fraction(gold_text(first_value(self._schema.answer, row))) == puzzle[0]
        return False

    def is_puzzle(self, row: Row) -> bool:
        """Whether the answer cell holds a Countdown target and its numbers."""
        return find_puzzle(first_value(self._schema.answer, row)) is not None

    def aliases(self, row: Row, gold: str | None) -> tuple[str, ...]:
        cell = first_value(self._schema.answer, row)
        found = aliases_in(cell)
        for column in self._schema.aliases:
            found += as_list(column.read(row))
        if self._options.answer_list == "any":
            found += as_list(unwrapped(cell))
        texts = (self._bare(self._text(alias)) for alias in found)
        return tuple(dict.fromkeys(text for text in texts if text and text != gold))

    def list_type(self, row: Row) -> AnswerType | None:
        if self._empty_json(row):
            return "json"
        parts = self._parts(row) if self._options.purpose.needs_gold else ()
        return list_type(parts) if parts else None

    def _parts(self, row: Row) -> Sequence[Any]:
        """The parts of an answer that is stored as a list of several."""
        value = unwrapped(first_value(self._schema.answer, row))
        is_several = isinstance(value, list | tuple) and len(value) > 1
        return value if is_several and self._options.answer_list == "all" else ()

    def _text(self, cell: Any) -> str:
        needs_gold = self._options.purpose.needs_gold
        if needs_gold and is_goal(cell) and not find_puzzle(cell):
            raise structured(cell)
        try:
            if self._options.answer_list == "any":
                return next(filter(None, map(gold_text, as_list(unwrapped(cell)))), "")
            return gold_text(cell)
        except ValueError:
            if needs_gold:
                raise
            return ""  # The verifier finds the cell among the problem's columns.

    def read(self, row: Row, solution: str, thought: str) -> tuple[str | None, str]:
        """Return the gold answer and the solution, which may stand in the answer's column."""
        columns = [column for column in self._schema.answer if column.key in row.cells]
        gold = None if columns else self._gold_of_solution(solution.strip(), thought)
        source: Column | None = None
        for column in columns:
            text = self._text(column.read(row))
            marked = marked_gold(text)
            if marked is not None and shows_working(text):
                solution = solution or text
            found = self._bare(text if marked is None else marked)
            if found and gold and found != gold:
                raise ValueError(
                    f"the columns '{source}' and '{column}' differ, and either could be the "
                    f"answer. Add ::answer={source} or ::answer={column} to the source."
                )
            if found:
                gold, source = found, column
        return gold or self._empty_json(row), _CALCULATOR_NOTE.sub("", solution)

    def tolerance(self, row: Row) -> float | None:
        schema = self._schema
        if not (schema.tolerance or schema.decimal_places):
            return None
        # These sets also write "," or several errors for an answer in parts: no single tolerance.
        with suppress(TypeError, ValueError, OverflowError):
            if (places := first_value(schema.decimal_places, row)) is not None:
                return 0.5 / 10 ** abs(float(places))
            error = float(str(first_value(schema.tolerance, row)).replace(",", "."))
            return error if 0 < error < math.inf else None
        return None

    def _gold_of_solution(self, solution: str, thought: str) -> str | None:
        if self._options.answer == () or not solution:
            return None
        if has_json_object(solution):
            return find_json(solution)
        if (marked := marked_gold(solution)) is not None:
            return self._bare(marked)
        if is_terse(solution) and self._solutions_are_terse:
            return self._bare(solution)
        return self._bare(marked_gold(thought) or "") if thought else None

    def _empty_json(self, row: Row) -> str | None:
        """Among JSON answers, an empty array or object is one too: there is nothing to extract."""
        for column in self._gold_columns:
            cell = column.read(row)
            if isinstance(cell, str | list | dict) and (text := str(cell).strip()) in ("[]", "{}"):
                return text if self._golds_are_json else None
        return None

    @property
    def _gold_columns(self) -> Sequence[Column]:
        return () if self._options.answer == () else self._schema.answer or self._schema.solution

    @cached_property
    def _golds_are_json(self) -> bool:
        cells = (first_value(self._gold_columns, row) for row in self._rows)
        return any(has_json_object(self._text(cell)) for cell in cells)

    def _bare(self, text: str) -> str | None:
        if self._options.purpose.verbatim_gold:
            return text or None
        gold = bare_gold(delocalised(text, self._mark) if self._mark else text)
        return None if gold and is_placeholder(gold) else gold

    @cached_property
    def _solutions_are_terse(self) -> bool:
        """Whether most solutions are bare answers, as in sets that call the answer `output`."""
        values = (first_value(self._schema.solution, row) for row in self._rows)
        wordy = sum(isinstance(value, str) and not is_terse(value) for value in values)
        return wordy * 2 < len(self._rows)

    @cached_property
    def _mark(self) -> DecimalMark | None:
        if self._options.decimal or self._rows[0].origin.separator is None:
            return self._options.decimal
        columns = self._schema.answer or self._schema.solution
        values = ((row, first_value(columns, row)) for row in self._rows)
        return decimal_mark([(row, text.strip()) for row, text in values if isinstance(text, str)])
