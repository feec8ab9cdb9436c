"""What users' programs and stored files rely on, and the manual that describes it."""

import re
import tomllib
from pathlib import Path

import pytest

import stratagem
from stratagem.methods.templates.library import Library
from stratagem.runs.overrides import dotted_keys
from stratagem.runs.recipe import STAGE_KINDS, Recipe
from stratagem.runs.resolve import resolve_recipe

DOCS = Path(__file__).parents[1] / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)[1]


def test_the_public_names():
    names = [
        "Method",
        "Problem",
        "Solver",
        "StratagemError",
        "compare",
        "evaluate",
        "load_problems",
        "run",
    ]
    assert [getattr(stratagem, name).__name__ for name in stratagem.__all__] == names


def test_the_manual_lists_every_recipe_key_and_no_other():
    tables = (DOCS / "recipes.md").read_text("utf-8").partition("\n## Keys")[2].split("\n### ")
    own, library, synthesis, training, sft, rl, evaluation = (
        set(re.findall(r"^\| `([\w.]+)` \|", table, re.MULTILINE)) for table in tables
    )
    documented = [own, library, synthesis, training | sft, training | rl, evaluation]
    for listed, kind in zip(documented, [Recipe, *STAGE_KINDS.values()], strict=True):
        assert listed == set(dotted_keys(kind)) - {"kind", "stages", "format"}


def test_the_manuals_recipe_and_library_are_valid(tmp_path):
    (tmp_path / "recipe.toml").write_text(example("recipes.md", "toml"))
    assert list(resolve_recipe(tmp_path / "recipe.toml", {})[0].stages) == ["search", "rl", "after"]
    library = Library.model_validate(tomllib.loads(example("templates.md", "toml")))
    assert library.templates[0].name == "guess>test"


def test_the_manuals_method_trains(recipe, tmp_path, monkeypatch):
    (tmp_path / "my_methods.py").write_text(example("training.md", "python"))
    monkeypatch.chdir(tmp_path)
    stage = {"kind": "rl", "steps": 1, "batch": 1, "method": "my_methods:SecondLook"}
    stratagem.run(recipe, "run", {"stages": {"rl": stage}, "prompt.max_tokens": 70})
    assert "Let me check that." in Path("run/rl/trajectories.jsonl").read_text()


@pytest.mark.parametrize(
    "page", [*DOCS.glob("*.md"), DOCS.with_name("README.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w/.]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        text = (page.parent / (target or page.name)).read_text("utf-8")
        headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
        assert not anchor or anchor in [h.replace(" ", "-").replace(",", "") for h in headings]
