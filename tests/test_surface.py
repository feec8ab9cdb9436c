"""What users' programs and stored files rely on, and the manual that describes it."""

import inspect
import re
import shutil
import tomllib
from pathlib import Path

import typer

import stratagem
from stratagem.cli.main import app
from stratagem.cli.options import STRATEGY_NAMES
from stratagem.core.config import describe_keys, dotted_keys
from stratagem.grids.grid import Arm, Grid
from stratagem.methods.templaterl.library import Library
from stratagem.runs.recipe import STAGE_KINDS, Recipe
from stratagem.runs.resolve import resolve_recipe
from stratagem.runs.shipped import list_recipes
from stratagem.strategies import STRATEGIES

DOCS = Path(__file__).parents[1] / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)[1]


def test_the_public_names():
    assert [getattr(stratagem, name).__name__ for name in stratagem.__all__] == stratagem.__all__


def test_the_manual_lists_every_recipe_key_and_each_is_explained():
    sections = (DOCS / "recipes.md").read_text("utf-8").partition("\n## Keys")[2].split("\n### ")
    own, library, synthesis, training, sft, rl, scorer, evaluation, race, rounds = (
        set(re.findall(r"`([\w.]+)`", "".join(re.findall(r"^- .*", text, re.MULTILINE))))
        for text in sections
    )
    documented = [own, library, synthesis, race, training | rounds]
    documented += [training | sft, training | rl, scorer, evaluation]
    for listed, kind in zip(documented, [Recipe, *STAGE_KINDS.values()], strict=True):
        explained = {key for key, _, text in describe_keys(kind) if text}
        assert listed == explained == set(dotted_keys(kind)) - {"kind", "stages", "format"}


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


def surface():
    """Every name that a user's program, command line or recipe may rely on."""
    found = {f"strategy {name}" for name in STRATEGIES} | {f"recipe {n}" for n in list_recipes()}
    for kind, config in {"recipe": Recipe, **STAGE_KINDS}.items():
        found |= {f"key {kind} {key}" for key in dotted_keys(config)}
    found |= {
        f"key {kind.__name__.lower()} {key}" for kind in (Grid, Arm) for key in kind.model_fields
    }
    for name in stratagem.__all__:
        public = getattr(stratagem, name)
        found.add(f"name {name}")
        members = vars(public).items() if inspect.isclass(public) else [("", public)]
        for member, function in members:
            if inspect.isfunction(function) and (member[:1] != "_" or member == "__init__"):
                label = f"python {name}.{member}".rstrip(".")
                for at, each in enumerate(inspect.signature(function).parameters.values()):
                    place = "*" if each.kind is each.KEYWORD_ONLY else at
                    found.add(f"{label} {place} {each.name}")

    def add(command, path):
        found.update(f"command {path} {each.opts[0]}" for each in command.params)
        for name, inner in getattr(command, "commands", {}).items():
            add(inner, f"{path} {name}")

    add(typer.main.get_command(app), "stratagem")
    return found


def test_no_public_name_flag_or_key_goes_and_none_comes_unnoticed():
    """Add a line to surface.txt for each new one. One that goes needs a row in CHANGELOG.md."""
    assert surface() == set(Path(__file__).with_name("surface.txt").read_text().splitlines())


def test_the_manual_names_every_flag():
    text = (DOCS / "commands.md").read_text("utf-8").partition("| Extra")[0]
    rows = dict(re.findall(r"^\| `([a-z]+(?: [a-z]+)?)(.*?)` \|", text, re.MULTILINE))
    for _, _, *command, flag in (line.split() for line in surface() if line.startswith("command")):
        assert not flag.startswith("--") or flag in rows.get(" ".join(command), text)


def test_the_help_names_every_strategy():
    assert STRATEGY_NAMES.split(", ") == list(STRATEGIES)


def test_the_manuals_solver_example_runs(plan_run, tmp_path, monkeypatch, capsys):
    shutil.copytree(plan_run, tmp_path / "runs" / "demo-explore")
    monkeypatch.chdir(tmp_path)
    exec(example("strategies.md", "python"), names := {})
    assert (names["result"]["problems"], len(capsys.readouterr().out) > 0) == (2, True)
