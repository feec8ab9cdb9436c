"""Load a source: find its rows, convert them to problems and apply the filters."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress, groupby
from pathlib import Path
from typing import Any

from stratagem.core.config import Config, parse
from stratagem.core.errors import StratagemError
from stratagem.core.problem import BOXED_INSTRUCTION, AnswerType, Problem
from stratagem.data.answer_typing import with_answer_types
from stratagem.data.fields.convert import to_problems
from stratagem.data.generators import arithmetic, measures, shortcuts
from stratagem.data.generators.episodes import episodes
from stratagem.data.generators.gym import gym_problems, voting_type
from stratagem.data.generators.worked import Routes
from stratagem.data.options import Names, Options, Purpose, Text, split_source
from stratagem.data.rows import Row
from stratagem.data.sources.benchmarks import Benchmark, find_benchmark, find_group, local_copy
from stratagem.data.sources.filters import has_subjects, selected
from stratagem.data.sources.hub import read_hub
from stratagem.data.sources.tables import (
    Tables,
    is_dataset,
    local_tables,
    memory_tables,
    named_tables,
)
from stratagem.data.tool_options import ToolOptions, with_tools
from stratagem.data.verification import SourceVerifierOptions, with_verifier


@dataclass(frozen=True)
class Reading:
    """The problems of a source, and how they were read."""

    problems: list[Problem]
    columns: list[dict[str, str]] = field(default_factory=list)
    """The column that each field came from, once for every layout in the source."""
    unused: list[str] = field(default_factory=list)
    """The columns that no field came from."""
    repeats: int = 0
    """Rows that repeat one of `problems`, and were counted without being read."""
    revision: str | None = None
    """The commit of a data set from the hub."""
    usual_type: AnswerType | None = None
    """The answer type that a benchmark or a task states for itself."""
    is_built_in: bool = False
    """Whether the source is a named benchmark or a generator."""


class _GeneratorOptions(Config):
    split: str | None = None
    count: int | None = None
    routes: Routes | None = None


class _ArithmeticOptions(_GeneratorOptions):
    difficulty: int | None = None


class _ShortcutsOptions(_GeneratorOptions):
    kinds: Names | None = None


_GENERATORS: dict[str, tuple[Callable[..., list[Problem]], type[Config]]] = {
    "arithmetic": (arithmetic.generate, _ArithmeticOptions),
    "measures": (measures.generate, _GeneratorOptions),
    "shortcuts": (shortcuts.generate, _ShortcutsOptions),
}


class _BenchmarkOptions(Options):
    path: Text | None = None
    """A local copy to read in place of the hub's."""


def load_problems(source: Any, *, seed: int = 0, **options: Any) -> list[Problem]:
    """Load the problems of a path, glob, benchmark, hub id, generator, data set or list.

    Options may also follow a name, as in `math::level=3-5`; keywords override those.
    """
    return read_source(source, seed, options).problems


def expand_sources(source: str) -> list[str]:
    """Expand a benchmark group to its members, each with the group's options; else [source]."""
    name, options = split_source(source)
    members = find_group(name)
    if members is None:
        return [source]
    folder = options.pop("path", None)
    sources = []
    for member, own in map(split_source, members):
        if folder:
            own["path"] = local_copy(member, Path(folder))
        written = ",".join(f"{key}={value}" for key, value in (own | options).items())
        sources.append(f"{member}::{written}" if written else member)
    return sources


def read_source(
    source: Any,
    seed: int,
    given: Mapping[str, Any],
    skip_repeats: bool = False,
    *,
    own_prompt: bool = False,
) -> Reading:
    """Like `load_problems`, but also report the columns used and the duplicates skipped.

    With `own_prompt`, a benchmark or a generator asks for a box, whatever the run's instruction.
    """
    if isinstance(source, str):
        source, written = split_source(source)
        given = {**written, **given}
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "load_problems"
    own = {key: value for key, value in given.items() if key in SourceVerifierOptions.model_fields}
    options = parse(SourceVerifierOptions, own, name)
    of_tools = {key: value for key, value in given.items() if key in ToolOptions.model_fields}
    tools = parse(ToolOptions, of_tools, name)
    rest = {key: value for key, value in given.items() if key not in own | of_tools}
    instruction = rest.pop("instruction", None)
    if not isinstance(instruction, str | None):
        raise StratagemError(f"{name}: instruction is {instruction!r}. Give a text, or none.")
    purpose = Purpose(
        skip_repeats and not tools.env,
        not (options.verifier or tools.env),
        options.answer_type == "exact",
    )
    reading = _read(source, seed, rest, purpose)
    problems = with_tools(with_verifier(reading.problems, options), tools)
    if instruction is None and own_prompt and reading.is_built_in:
        instruction = BOXED_INSTRUCTION
    if instruction is not None:
        instruction = "" if instruction.casefold() == "none" else instruction
        problems = [replace(problem, instruction=instruction) for problem in problems]
    return replace(reading, problems=with_answer_types(problems, reading.usual_type))


def _read(source: Any, seed: int, given: dict[str, Any], purpose: Purpose) -> Reading:
    if isinstance(source, str):
        if not source:
            raise StratagemError("The source is empty. Give a path or a benchmark's name.")
        # A built-in name means the same in every folder, even beside a run folder called after it.
        if reading := _read_built_in(source, seed, given, purpose):
            return replace(reading, is_built_in=True)
        options = parse(Options, given, source).for_purpose(purpose)
        return _reading(named_tables(source, options), source, options, seed)
    if isinstance(source, os.PathLike):
        name = os.fspath(source)
        options = parse(Options, given, name).for_purpose(purpose)
        return _reading(local_tables(name, options, None), name, options, seed)
    if not is_dataset(source):
        source = _listed(source)
        if source and all(isinstance(item, Problem) for item in source):
            if given:
                raise StratagemError(f"Problems take no options. Remove {', '.join(given)}.")
            return Reading(_with_unique_ids(source))
    options = parse(Options, given, "load_problems").for_purpose(purpose)
    return _reading(memory_tables(source, options), "the data", options, seed)


def is_built_in(source: str) -> bool:
    """Whether a source names a benchmark or a generator."""
    name = source.partition("::")[0]
    is_generator = name in (*_GENERATORS, "babyai") or re.fullmatch(r"gym/\w*|env/.*", name)
    return bool(is_generator or find_benchmark(name))


def _read_built_in(name: str, seed: int, given: dict[str, Any], purpose: Purpose) -> Reading | None:
    if name in _GENERATORS:
        generate, kind = _GENERATORS[name]
        return Reading(
            generate(seed=seed, **parse(kind, given, name).model_dump(exclude_none=True))
        )
    if name == "babyai" or (name.startswith("env/") and not Path(name).exists()):
        return Reading(episodes(name, given))
    if re.fullmatch(r"gym/\w*", name):
        problems = gym_problems(name.removeprefix("gym/"), given, seed)
        return Reading(problems, usual_type=voting_type(problems))
    if benchmark := find_benchmark(name):
        reading = _read_benchmark(benchmark, name, seed, {**benchmark.options, **given}, purpose)
        # What a benchmark states outranks the shape of a cell.
        problems = [replace(p, answer_type=None) if p.answer_type else p for p in reading.problems]
        return replace(reading, problems=problems, usual_type=benchmark.answer_type)
    if members := find_group(name):
        raise StratagemError(f"{name} is a group of benchmarks. Choose one: {', '.join(members)}.")
    return None


def _read_benchmark(
    benchmark: Benchmark, name: str, seed: int, given: dict[str, Any], purpose: Purpose
) -> Reading:
    if "path" not in given:
        given = {"config": benchmark.config, **benchmark.hub_options, **given}
    options = parse(_BenchmarkOptions, given, name).for_purpose(purpose)
    if options.path is None:
        if Path(name).exists():
            logging.getLogger(__name__).warning(
                "%s is read from the hub. Write ./%s for the one in this folder.", name, name
            )
        tables = read_hub(benchmark.hub_id, options, benchmark.split, benchmark.file)
        return _reading(tables, name, options, seed)
    path = options.path
    tables = local_tables(path, options, benchmark.split)
    rows = [row for table in tables.values() for row in table]
    if benchmark.subject and not options.subject and rows and has_subjects(rows):
        options = options.but(subject=(benchmark.subject,))
    return _reading(tables, path, options, seed)


def _reading(tables: Tables, source: str, options: Options, seed: int) -> Reading:
    tables = {name: rows for name, rows in tables.items() if rows}
    if not tables:
        raise StratagemError(f"{source}: it is empty, with no rows of problems. Check the source.")
    problems: list[Problem] = []
    layouts: list[dict[str, str]] = []
    unused: dict[str, None] = {}
    # Convert files of one layout together: one small file may not reveal the label convention.
    for _, alike in groupby(tables, key=lambda name: _layout(tables[name][0])):
        names = list(alike)
        rows = [row for name in names for row in tables[name]]
        positions = [
            f"{name}/{number}" if len(tables) > 1 else str(number)
            for name in names
            for number in _positions(tables[name])
        ]
        found, schema = to_problems(rows, positions, options, seed)
        problems += found
        unused |= dict.fromkeys(schema.find_unused(rows[0].cells))
        if schema.describe() not in layouts:
            layouts.append(schema.describe())
    # Filters come last, so that they change no id.
    rows = [row for table in tables.values() for row in table]
    keep = selected(rows, options, source)
    repeats = sum(row.repeats or 0 for row in compress(rows, keep))
    commits = dict.fromkeys(filter(None, (table[0].origin.revision for table in tables.values())))
    kept = list(compress(_with_unique_ids(problems), keep))
    return Reading(kept, layouts, list(unused), repeats, ", ".join(commits) or None)


def _positions(rows: list[Row]) -> Iterable[int]:
    """Row positions for default ids. Skipped duplicates count, so skipping changes no id."""
    return (at if row.repeats is None else row.number for at, row in enumerate(rows, 1))


def _layout(row: Row) -> tuple[object, ...]:
    return frozenset(row.cells), row.origin.separator


def _listed(source: Any) -> list[Any]:
    if hasattr(source, "to_dict") and hasattr(source, "columns"):  # A pandas frame.
        return list(source.astype(object).where(source.notna(), None).to_dict("records"))
    if isinstance(source, Mapping | bytes) or not isinstance(source, Iterable):
        raise StratagemError(
            f"Cannot read problems from a value of type {type(source).__name__}. "
            "Give a path, a name, a datasets.Dataset, or a list of dicts."
        )
    return list(source)


def _with_unique_ids(problems: list[Problem]) -> list[Problem]:
    """Make repeated ids unique: the second problem with the id 7 becomes 7#2."""
    taken = {problem.id for problem in problems}
    if len(taken) == len(problems):
        return problems
    seen: dict[str, int] = {}
    unique = []
    for problem in problems:
        count = seen[problem.id] = seen.get(problem.id, 0) + 1
        while count > 1 and f"{problem.id}#{count}" in taken:
            count = seen[problem.id] = count + 1
        unique.append(replace(problem, id=f"{problem.id}#{count}") if count > 1 else problem)
    return unique
