"""The settings of work outside a recipe, as arguments and `--set` give them."""

from collections.abc import Mapping
from typing import Any, TypeVar

from stratagem.core.config import Config, dotted_keys, parse
from stratagem.core.prompts import PromptFormat
from stratagem.models.devices import EngineConfig
from stratagem.runs.overrides import apply_overrides, check_keys
from stratagem.runs.resolve import with_default_actions


class ModelSettings(Config):
    seed: int = 0
    prompt: PromptFormat = PromptFormat()
    engine: EngineConfig = EngineConfig()


S = TypeVar("S", bound=ModelSettings)


def read_settings(kind: type[S], named: Mapping[str, Any], overrides: Mapping[str, Any]) -> S:
    given = {**overrides, **{key: value for key, value in named.items() if value is not None}}
    check_keys(given, dotted_keys(kind))
    return parse(kind, apply_overrides(with_default_actions({}, given), given), "Options")
