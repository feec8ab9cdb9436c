"""From a recipe's name and overrides to the recipe that runs."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from stratagem.core.config import dotted_keys, parse
from stratagem.core.errors import StratagemError
from stratagem.core.files import check_format, read_toml
from stratagem.core.formats import FORMAT, migrate_recipe
from stratagem.core.plugins import plugin_name
from stratagem.methods.templaterl.actions import DEFAULT_ACTIONS
from stratagem.runs.origin import Origin, find_origin
from stratagem.runs.overrides import apply_overrides, check_keys
from stratagem.runs.recipe import Recipe, find_stage_class
from stratagem.runs.shipped import find_recipe


def resolve_recipe(
    name: str | Path | Mapping[str, Any], overrides: Mapping[str, Any]
) -> tuple[Recipe, Origin]:
    if isinstance(name, Mapping):
        place, written = "The recipe", apply_overrides({}, name)
    else:
        place, written = f"Recipe {name}", read_toml(find_recipe(name), FORMAT)
    written = migrate_recipe(written | {"stages": _stage_tables(written, place)})
    written["stages"] = {
        stage: with_default_actions(table, overrides, f"stages.{stage}.")
        for stage, table in _stage_tables(written, place).items()
    }
    document = apply_overrides(written, overrides)
    tables = _stage_tables(document, place)
    kinds = {
        stage: find_stage_class(table.get("kind", ""), f"{place}: stages.{stage}.kind")
        for stage, table in tables.items()
        if stage in written["stages"] or "kind" in table
    }
    known = [key for key in dotted_keys(Recipe) if key != "stages"]
    known += [key for n, kind in kinds.items() for key in dotted_keys(kind, f"stages.{n}.")]
    removed = {f"stages.{stage}" for stage in written["stages"]}
    check_keys([key for key in overrides if key not in removed], known)

    stages = {
        n: parse(kind, tables[n] | {"kind": plugin_name(tables[n]["kind"])}, place, f"stages.{n}")
        for n, kind in kinds.items()
    }
    recipe = parse(Recipe, document | {"stages": stages}, place)
    check_format({"format": recipe.format}, FORMAT, place)
    origin = find_origin(recipe.model)
    return recipe.but(format=FORMAT, prompt=origin.prompt_with(recipe.prompt)), origin


def _stage_tables(document: Mapping[str, Any], place: str) -> dict[str, dict[str, Any]]:
    tables = document.get("stages", {})
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise StratagemError(f"{place}: each stage is a named table, such as [stages.rl].")
    return {name: dict(table) for name, table in tables.items()}


def with_default_actions(
    table: Mapping[str, Any], keys: Iterable[str], prefix: str = ""
) -> Mapping[str, Any]:
    """Fill in the default actions if `keys` overrides one, so that the others are kept."""
    if not any(key.startswith(f"{prefix}actions.") for key in keys):
        return table
    return {"actions": {name: a.model_dump() for name, a in DEFAULT_ACTIONS.items()}, **table}
