"""Code from outside the package: users' own, named as `module:name`, and optional packages."""

import importlib
import importlib.util
import re
import shlex
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from stratagem.core.errors import StratagemError, suggest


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
    """The `module:name` under which a recipe stores a function or class that came as an object."""
    if isinstance(plugin, str):
        return plugin
    named = plugin if hasattr(plugin, "__qualname__") else type(plugin)
    return f"{named.__module__}:{named.__qualname__}"
