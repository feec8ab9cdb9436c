"""`stratagem data`: how a source is read."""

import logging
from collections import Counter
from string import ascii_uppercase
from typing import Annotated, Any

import typer

from stratagem.cli.options import Json
from stratagem.cli.output import print_json, prints_aside, say
from stratagem.core.problem import Problem

_PROBLEMS_SHOWN = 3
_TEXT_WIDTH = 300
_OPTIONAL = ("system", "history", "prefill", "thought")


def command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A file, folder, glob, benchmark, hub id, gym/NAME or arithmetic. "
            "Options follow it: mine.csv::question=Body,answer=Result",
        ),
    ],
    json: Json = False,
    limit: Annotated[
        int | None,
        typer.Option(
            min=0, help=f"Problems to show. Default: {_PROBLEMS_SHOWN}; with --json, all."
        ),
    ] = None,
) -> None:
    """Show how a source of problems is read."""
    from stratagem.data import audit, expand_sources
    from stratagem.data.load import read_source
    from stratagem.verifiers import Grader

    for member in expand_sources(source):
        with prints_aside():
            reading = read_source(member, seed=0, given={}, skip_repeats=not json)
        with Grader() as grader:
            findings = audit(
                reading.problems, gradable=grader.gradable, unread_repeats=reading.repeats
            )
        for message in findings.messages():
            logging.getLogger(__name__).warning(message)
        if json:
            for problem in reading.problems[:limit]:
                print_json(_record(problem))
            continue
        say(
            f"{member}: {findings.total:,} rows, {findings.unique:,} unique, "
            f"{len(findings.kept):,} usable"
        )
        for layout in reading.columns:
            say("columns: " + ", ".join(f"{role} from '{name}'" for role, name in layout.items()))
        if reading.unused:
            say("other columns: " + ", ".join(f"'{name}'" for name in reading.unused))
        if reading.revision:
            say(f"revision: {reading.revision}")
        say(f"answer type: {_answer_types(reading.problems)}")
        for problem in reading.problems[: _PROBLEMS_SHOWN if limit is None else limit]:
            _show(problem)


def _answer_types(problems: list[Problem]) -> str:
    from stratagem.verifiers.custom import as_verifier
    from stratagem.verifiers.type_inference import answer_type

    def name(problem: Problem) -> str:
        if problem.verifier:
            return f"verifier {getattr(as_verifier(problem.verifier), 'name', 'countdown')}"
        if problem.scorer:
            return f"the task's scorer, with votes as {answer_type(problem)}"
        return answer_type(problem)

    counts = Counter(name(problem) for problem in problems if problem.checkable)
    if len(counts) < 2:
        return next(iter(counts), "none")
    return ", ".join(f"{kind} ({count:,})" for kind, count in counts.most_common())


def _record(problem: Problem) -> dict[str, Any]:
    return {
        "id": problem.id,
        "question": problem.question,
        "answer": problem.answer,
        "choices": list(problem.choices),
        "solution": problem.solution,
        "images": _image_names(problem),
        **{name: value for name in _OPTIONAL if (value := getattr(problem, name))},
    }


def _show(problem: Problem) -> None:
    options = zip(ascii_uppercase, problem.choices, strict=False)
    fields = {
        "system": problem.system,
        "history": "  ".join(f"{role}: {text}" for role, text in problem.history),
        "question": problem.question,
        "choices": "  ".join(f"({letter}) {text}" for letter, text in options),
        "prefill": problem.prefill,
        "answer": problem.answer or "(none)",
        "aliases": " | ".join(problem.aliases),
        "thought": problem.thought,
        "solution": problem.solution,
        "images": ", ".join(_image_names(problem)),
    }
    say(f"\nid {problem.id}" + (f" ({problem.place})" if problem.place else ""))
    for name, text in fields.items():
        if text:
            say(f"  {name:<9}{_one_line(text)}")


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _TEXT_WIDTH else f"{line[:_TEXT_WIDTH]}..."


def _image_names(problem: Problem) -> list[str]:
    return [
        image if isinstance(image, str) else f"(embedded, {len(image):,} bytes)"
        for image in problem.images
    ]
