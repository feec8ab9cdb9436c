"""Code from outside the package: users' own, named as `module:name`, and optional packages."""

import importlib
import importlib.util
import re
import shlex
import sys
import weakref
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import partial
from importlib import metadata
from inspect import ismethod, isroutine
from numbers import Number
from pathlib import Path, PurePath
from types import CodeType, FunctionType
from typing import Any

from pydantic import BaseModel

from stratagem.core.errors import StratagemError, suggest
from stratagem.core.seeds import fingerprint

_NAMES: dict[int, str] = {}


def require(module: str, extra: str, purpose: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise StratagemError(
            f"{purpose} needs the package {module}. Install it: {_install_command(extra)}"
        )


def _install_command(extra: str) -> str:
    """The pip command for an extra's packages. On PyPI, this project's name may be a stranger's."""
    try:
        listed = [each.partition(";") for each in metadata.requires("stratagem") or ()]
    except metadata.PackageNotFoundError:
        listed = []
    needed = [name.strip() for name, _, marker in listed if extra in re.findall(r"\w+", marker)]
    return shlex.join([sys.executable, "-m", "pip", "install", *(needed or [f".[{extra}]"])])


def search_current_folder() -> None:
    """Add the current folder to `sys.path`, which an installed command leaves out."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()


def load_plugin(spec: str, what: str) -> Any:
    """Import `module:name`. The module is installed, or lies in the current folder."""
    module_name, _, name = spec.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), name)):
        raise StratagemError(
            f"The {what} '{spec}' is not of the form module:name. "
            "For `score` in mine.py, write mine:score."
        )
    search_current_folder()
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise StratagemError(
            f"Cannot import the {what} '{spec}': {type(error).__name__}: {error}. "
            "Check that the module is in the current folder or installed, and that it runs."
        ) from error
    if not hasattr(module, name):
        public = [key for key in vars(module) if not key.startswith("_")]
        raise StratagemError(f"'{module_name}' has no {what} '{name}'. {suggest(name, public)}")
    return getattr(module, name)


def plugin_name(plugin: Any) -> str:
    """The `module:name` under which a recipe stores code that came as an object.

    Where the name says too little, as of a lambda, a closure, a partial or an instance, `#` and a
    hash of its code and values follow. The hash is that of the object when it was first named,
    since a counter or a cache in it may change as it works.
    """
    if isinstance(plugin, str):
        return plugin
    if id(plugin) in _NAMES:
        return _NAMES[id(plugin)]
    inner = plugin.func if isinstance(plugin, partial) else plugin
    name = _qualify(inner)
    if contents := _list_contents(plugin):
        name += f"#{fingerprint(describe_value(contents))[:8]}"
        with suppress(TypeError):
            weakref.finalize(plugin, _NAMES.pop, id(plugin))
            _NAMES[id(plugin)] = name
    return name


def describe_value(value: Any, outer: tuple[int, ...] = ()) -> Any:
    """A value as plain data that is the same in every process. Of a model, a client or another
    object that is neither data nor code, only its type."""
    describe = partial(describe_value, outer=(*outer, id(value)))
    if value is None or isinstance(value, Number | str | bytes | PurePath | Enum | re.Pattern):
        return repr(value)
    if id(value) in outer:
        return None
    if hasattr(type(value), "__array_struct__"):  # NumPy's arrays.
        return describe(value.tolist())
    if isinstance(value, Mapping | Set):
        items = value.items() if isinstance(value, Mapping) else value
        return sorted(repr(describe(item)) for item in items)
    if isinstance(value, list | tuple):
        return list(map(describe, value))
    if isinstance(value, CodeType):
        return describe([value.co_code, value.co_consts, value.co_names])
    is_data = is_dataclass(value) or isinstance(value, BaseModel | partial)
    return _qualify(value), describe(_list_contents(value) if is_data or isroutine(value) else ())


def _qualify(value: Any) -> str:
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{getattr(named, '__module__', '')}:{named.__qualname__}"


def _list_contents(value: Any) -> Any:
    """What tells code apart from other code of its name. A module's own functions have nothing."""
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if ismethod(value):
        return _list_contents(value.__self__)
    if isinstance(value, FunctionType) and "<" in value.__qualname__:
        held: list[Any] = [value.__code__, value.__defaults__, value.__kwdefaults__]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # It is not assigned yet.
                held.append(cell.cell_contents)
        return [*held, *map(value.__globals__.get, value.__code__.co_names)]
    if isroutine(value) or isinstance(value, type):
        return []
    names = (
        [f.name for f in fields(value)] if is_dataclass(value) else getattr(value, "__dict__", ())
    )
    return {name: getattr(value, name, None) for name in names if not name.startswith("_")}
