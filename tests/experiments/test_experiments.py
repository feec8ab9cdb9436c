from pathlib import Path

import pytest
from PIL import Image

from experiments.plots import plot
from experiments.publish import DOCS, with_tables
from experiments.right_paths import right_paths
from experiments.views import VIEWS, View
from stratagem.grids.runner import GridRun
from stratagem.methods.templaterl.library_file import load_library
from stratagem.runs.resolve import resolve_recipe
from tests.methods.templaterl.test_validated import build, model, problems, routes

FOLDER = Path(__file__).parents[2] / "experiments"


def test_the_published_tables_are_those_of_the_result_files():
    page = (DOCS / "results.md").read_text("utf-8")
    assert with_tables(page) == page
    assert page.count("<!-- end -->") == len(VIEWS)


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_plots_the_values_of_its_result_file(name, tmp_path):
    view = VIEWS[name]
    [axes] = plot(view, tmp_path / "plot.png").axes
    if isinstance(view, View):
        rows = view.rows()
        means = [line.get_xydata().tolist() for line in axes.lines if line.get_marker() == "o"]
        assert means == [[[row["accuracy"], place]] for place, row in enumerate(rows)]
        intervals = [each.get_segments()[0][:, 0].tolist() for each in axes.collections]
        assert intervals == [row["ci95"] for row in rows]
        arms = [label.get_text() for label in axes.get_yticklabels()]
        assert arms == [row["arm"] for row in rows]
    else:
        drawn = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
        assert drawn == {
            strategy: [[row["tokens_per_problem"], row["accuracy"]] for row in rows.values()]
            for strategy, rows in view.curves().items()
        }
    assert Image.open(tmp_path / "plot.png").size == Image.open(DOCS / f"results-{name}.png").size


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.toml")), ids=lambda path: path.stem)
def test_the_arms_of_a_grid_have_one_cue_one_cap_and_one_budget(file, tmp_path, monkeypatch):
    monkeypatch.chdir(FOLDER.parent)
    runner = GridRun(file, tmp_path, {})
    cells = {arm: cell for arm in runner.grid.arms for cell in runner.finals(arm)[:1]}
    by_arm = {arm: resolve_recipe(cell.recipe, cell.keys)[0] for arm, cell in cells.items()}
    recipes = by_arm.values()
    assert len({each.prompt.answer_cue for each in recipes}) == 1
    assert len({r.prompt.max_tokens for arm, r in by_arm.items() if not arm.endswith("-long")}) == 1
    # A budget includes the stages before, so an arm's is that of its last.
    trained = {
        arm: s for arm, each in by_arm.items() for s in each.stages.values() if s.kind == "rl"
    }
    assert len({rl.tokens * (1 + arm.endswith("-half")) for arm, rl in trained.items()}) <= 1
    libraries = [each.stages["library"].file for each in recipes if "library" in each.stages]
    shipped = [name for name in libraries if name and not name.startswith("runs/")]
    assert all(load_library(Path(name)).templates for name in shipped)


def test_the_sft_control_gets_each_solved_problem_once_under_its_kinds_template(tmp_path):
    build(model(routes), problems("x"), tmp_path / "library")
    found = right_paths(tmp_path)
    assert len(found) == len({row["question"] for row in found}) >= 8
    assert {row["solution"] for row in found} == {"A hm\nB hm\n\nThe final answer is $\\boxed{7}$"}
