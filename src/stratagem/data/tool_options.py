"""The options that give a source's problems tools, or an environment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field

from stratagem.core.config import Config
from stratagem.core.environments import find_tools, hash_row, reset_environment
from stratagem.core.errors import StratagemError
from stratagem.core.plugins import load_plugin, require
from stratagem.core.problem import Problem
from stratagem.core.tools import MAX_OUTPUT, MAX_TURNS, TIMEOUT, Schema, Toolbox


class ToolOptions(Config):
    tools: Any = None
    """Typed functions, or `module:name` of one or of a list; `python` is a sandbox."""
    env: Any = None
    """A class in the form of TRL's `environment_factory`, or its `module:name`."""
    max_turns: int = Field(default=MAX_TURNS, ge=1, le=1000)
    """How many of an episode's turns may call tools."""
    tool_timeout: float = Field(default=TIMEOUT, gt=0, le=86_400)
    """Seconds for one call."""
    max_tool_output: int = Field(default=MAX_OUTPUT, ge=1)
    """The characters of a result that the model is shown."""


def with_tools(problems: Sequence[Problem], options: ToolOptions) -> list[Problem]:
    if not (options.tools or options.env):
        return list(problems)
    functions = _load_functions(options.tools)
    toolbox = Toolbox(
        _describe(functions),
        functions,
        max_turns=options.max_turns,
        timeout=options.tool_timeout,
        max_output=options.max_tool_output,
    )
    if not options.env:
        return [replace(problem, tools=toolbox) for problem in problems]
    make = load_plugin(options.env, "environment") if isinstance(options.env, str) else options.env
    equipped, schemas = [], None
    for problem in problems:
        row = dict(problem.columns)
        environment, opening = reset_environment(make, row)
        schemas = schemas or (*toolbox.schemas, *_describe(find_tools(environment)))
        if not schemas:
            raise StratagemError("The environment has no tool. Give it a public method.")
        episode = hash_row(row) if hasattr(environment, "get_reward") else ""
        own = replace(
            toolbox, schemas=schemas, environment=make, row=row, opening=opening, episode=episode
        )
        question = "\n\n".join(filter(None, [problem.question, opening.strip()]))
        equipped.append(replace(problem, tools=own, question=question))
    return equipped


def _load_functions(given: Any) -> dict[str, Callable[..., Any]]:
    functions: dict[str, Callable[..., Any]] = {}
    for each in given.split("+") if isinstance(given, str) else _as_list(given or []):
        if each == "python":
            require("pydantic_monty", "sandbox", "The Python tool")
            each = "stratagem.verifiers.sandbox:python"
        for function in _as_list(load_plugin(each, "tool") if isinstance(each, str) else each):
            if not (callable(function) and hasattr(function, "__name__")):
                raise StratagemError(f"The tool {function!r:.80} is no function. Give a function.")
            if functions.setdefault(function.__name__, function) != function:
                raise StratagemError(f"Two tools are called {function.__name__}. Rename one.")
    return functions


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _describe(functions: Mapping[str, Callable[..., Any]]) -> tuple[Schema, ...]:
    from transformers.utils import (
        DocstringParsingException,
        TypeHintParsingException,
        get_json_schema,
    )

    schemas = []
    for name, function in functions.items():
        try:
            schemas.append(get_json_schema(function))
        except (DocstringParsingException, TypeHintParsingException) as error:
            raise StratagemError(
                f"The tool '{name}' cannot be described to the model: {error}. Give each parameter "
                "a type, and a line under `Args:` in the docstring."
            ) from None
    return tuple(schemas)
