"""`stratagem grade`: verdicts for responses that are already written."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from stratagem.cli.options import Json
from stratagem.cli.output import print_json, print_table, prints_aside, say
from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem

if TYPE_CHECKING:
    from stratagem.data.rows import Row
    from stratagem.verifiers import Verdict

_LINE_FORMAT = 'Write each line as {"gold": "12", "response": "The answer is 12."}.'
_TEXT_WIDTH = 60


class _Case(NamedTuple):
    id: str | int
    problem: Problem
    response: str


def command(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="Lines of gold and response, and optionally id, question and choices. Options "
            "follow it: cases.jsonl::answer_type=set",
        ),
    ],
    json: Json = False,
) -> None:
    """Grade responses against their gold answers."""
    from stratagem.core.config import parse
    from stratagem.data.options import split_source
    from stratagem.data.rows import warn_about
    from stratagem.data.verification import SourceVerifierOptions, with_verifier
    from stratagem.verifiers import Grader

    name, written = split_source(file)
    options = parse(SourceVerifierOptions, written, name)
    rows = _read_rows(Path(name))
    cases = [_read_case(row, needs_gold=not options.verifier) for row in rows]
    with prints_aside(), Grader() as grader:
        problems = with_verifier([case.problem for case in cases], options)
        cases = [case._replace(problem=p) for case, p in zip(cases, problems, strict=True)]
        pending = [grader.submit(case.problem, case.response) for case in cases]
        verdicts = [verdict.result() for verdict in pending]
    for status, warning in {
        "bad_gold": "the gold is empty, malformed or none of the choices, so the verdict is false.",
        "timeout": "the answer is too costly to check, so the verdict is false.",
    }.items():
        pairs = zip(rows, verdicts, strict=True)
        warn_about([r for r, v in pairs if v.status == status and not v.failure], warning)
    if failed := [(r, v.failure) for r, v in zip(rows, verdicts, strict=True) if v.failure]:
        warn_about([row for row, _ in failed], f"the verifier gave no score ({failed[0][1]}).")
    if not json:
        _print_summary(cases, verdicts)
        return
    for case, verdict in zip(cases, verdicts, strict=True):
        line = {"id": case.id, "extracted": verdict.extracted, "verdict": verdict.correct}
        print_json(line | {k: v for k, v in verdict.record().items() if k != "status"})


def _read_rows(file: Path) -> list["Row"]:
    from stratagem.data.options import Options
    from stratagem.data.readers import read_file

    if not file.is_file():
        cause = "this is not a regular file" if file.exists() else "there is no such file"
        raise StratagemError(f"{file}: {cause}. Give the path of a JSON Lines file.")
    rows = read_file(file, Options(question=("response",), answer=("gold",)))
    if not rows:
        raise StratagemError(f"{file}: there is nothing to grade. {_LINE_FORMAT}")
    return rows


def _read_case(row: "Row", needs_gold: bool) -> _Case:
    from stratagem.data.fields.cells import text_of
    from stratagem.data.fields.golds import (
        aliases_in,
        as_list,
        gold_text,
        is_goal,
        list_type,
        unwrapped,
    )
    from stratagem.verifiers.countdown import find_puzzle

    cells = {key.strip().lower(): value for key, value in row.cells.items()}
    for key in ("gold", "response") if needs_gold else ("response",):
        if key not in cells:
            raise row.error(f"'{key}' is missing; found: {', '.join(row.cells)}. {_LINE_FORMAT}")

    def read(key: str, convert: Callable[[Any], Any], expected: str) -> Any:
        try:
            return convert(cells.get(key))
        except ValueError:
            raise row.error(f"'{key}' cannot be read. Give {expected}.") from None

    given_id = cells.get("id")
    id = given_id if isinstance(given_id, int) else read("id", text_of, "a text or a number")
    gold = cells.get("gold")
    is_puzzle = find_puzzle(gold) is not None

    def text(cell: Any) -> str:
        if is_goal(cell) and not is_puzzle:
            if needs_gold:
                raise ValueError(cell)
            return ""
        return gold_text(cell)

    def aliases(cell: Any) -> tuple[str, ...]:
        return tuple(filter(None, map(gold_text, aliases_in(gold) + as_list(cell))))

    problem = Problem(
        id=str(id),
        question=read("question", _question, "a text"),
        answer=read("gold", text, "a text, a number or a list, or add ::verifier=module:name")
        or None,
        choices=read("choices", _options, 'a list of up to 26 texts, as in ["red", "green"]'),
        aliases=read("aliases", aliases, "a list of texts"),
        verifier="countdown" if is_puzzle else None,
        place=row.place,
        columns={key: cell for key, cell in row.cells.items() if key.strip().lower() != "response"},
    )
    if isinstance(parts := unwrapped(gold), list) and not problem.choices:
        is_list = len(parts) > 1 or (parts and not isinstance(parts[0], str))
        problem = replace(problem, answer_type=list_type(parts) if is_list else None)
    response = read("response", text_of, "a text of up to a million characters")
    return _Case(row.number if id == "" else id, problem, response)


def _question(cell: Any) -> str:
    from stratagem.data.fields.cells import text_of
    from stratagem.data.fields.chat import as_exchange

    return exchange.user if (exchange := as_exchange(cell)) else text_of(cell)


def _options(cell: Any) -> tuple[str, ...]:
    from stratagem.data.fields.cells import is_empty, text_of, unpacked

    options = [] if is_empty(cell) else unpacked(cell)
    if isinstance(options, dict):
        options = [options[letter] for letter in sorted(options)]
    if not isinstance(options, list) or len(options) > len(ascii_uppercase):
        raise ValueError(cell)
    return tuple(map(text_of, options))


def _print_summary(cases: list[_Case], verdicts: list["Verdict"]) -> None:
    def short(text: str | None) -> str:
        line = " ".join((text or "").split())
        return line if len(line) <= _TEXT_WIDTH else f"{line[:_TEXT_WIDTH]}..."

    print_table(
        ("id", "gold", "extracted", "verdict"),
        (
            (case.id, short(case.problem.answer), short(verdict.extracted), verdict.status)
            for case, verdict in zip(cases, verdicts, strict=True)
        ),
    )
    say(f"\n{sum(verdict.correct for verdict in verdicts):,} of {len(verdicts):,} correct")
