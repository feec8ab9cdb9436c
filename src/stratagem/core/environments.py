"""Environments in the form of TRL's `environment_factory`: an object with `reset`, perhaps
`get_reward`, and other public methods, which are its tools."""

import inspect
import random
from collections.abc import Callable, Mapping
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.plugins import describe_value, plugin_name
from stratagem.core.seeds import fingerprint


def reset_environment(make: Callable[[], Any], row: Mapping[str, Any]) -> tuple[Any, str]:
    """A new environment that is reset with the row, and the text that its reset returned. Python's
    `random` is seeded by the row meanwhile, so that a row always begins the same episode."""
    state = random.getstate()
    random.seed(hash_row(row))
    try:
        environment = make()
        return environment, str(environment.reset(**row) or "")
    except StratagemError:
        raise
    except Exception as error:
        raise StratagemError(
            f"The environment '{plugin_name(make)}' cannot be made and reset: {error!r}. It is "
            "made without arguments, and its `reset(self, **row)` gets every column."
        ) from error
    finally:
        random.setstate(state)


def hash_row(row: Mapping[str, Any]) -> str:
    return fingerprint(describe_value(dict(row)))


def find_tools(environment: Any) -> dict[str, Callable[..., Any]]:
    return {
        name: getattr(environment, name)
        for name, _ in inspect.getmembers(type(environment), inspect.isfunction)
        if not name.startswith("_") and name not in ("reset", "get_reward")
    }
