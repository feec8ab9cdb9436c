"""What a researcher does with a report, in headless Chromium."""

import json
import shutil

import pytest

import stratagem
from stratagem.core.errors import StopRun, StratagemError
from stratagem.core.files import Journal
from stratagem.core.progress import watching
from stratagem.report import write_report
from stratagem.report.excerpts import as_shown
from stratagem.report.maths import FORMULA
from stratagem.runs import live_report
from tests.report.test_report import rewrite
from tests.support import asking, small_recipe

LIBRARY = '[actions.go]\nprompt = "Go\\non:"\n[[templates]]\nactions = ["go"]\npcc = 1'


@pytest.fixture(scope="module")
def midway(recipe, tmp_path_factory):
    """A report that was written during step 14 of 22, of a run with unguided rollouts too."""
    folder = tmp_path_factory.mktemp("midway")
    (folder / "mine.toml").write_text(LIBRARY)

    def look(metrics):
        if metrics["step"] == 14:
            write_report([folder / "going"], folder / "during.html")
            raise StopRun

    rl = {"steps": 22, "guidance.unaided": 1, "staleness": 1, "lr": 1e-4, "rewards": "answer"}
    keys = {f"stages.rl.{key}": value for key, value in rl.items()}
    keys["stages.library.file"] = str(folder / "mine.toml")
    stratagem.run(recipe, folder / "going", keys, callbacks=[look])
    return folder / "going"


@pytest.fixture
def during(opened, midway):
    return opened(midway.with_name("during.html"))


def test_any_steps_value_is_read_by_pointer_or_keys(during, midway):
    said = [
        f"step {each['step']}: {100 * each['accuracy']:.5g}%"
        for each in Journal(midway / "rl" / "metrics.jsonl")
    ]
    figure = during.locator('figure:has([aria-label="Right answers"])')
    drawing, shown = figure.locator("svg"), figure.locator("output")
    drawing.focus()
    during.keyboard.press("ArrowLeft")
    assert shown.inner_text() == said[-2]
    x = float(figure.locator("polyline").get_attribute("points").split()[4].split(",")[0])
    drawing.hover(position={"x": x * drawing.bounding_box()["width"] / 340, "y": 50})
    assert shown.inner_text() == said[4]


def test_a_run_in_mid_rl_gives_its_step_time_left_and_uses(during, midway):
    assert "Step 14 of 22 was logged" in (warning := during.inner_text(".warning"))
    assert " s left" in warning
    uses = sum(bool(each["template"]) for each in Journal(midway / "rl" / "trajectories.jsonl"))
    text = during.inner_text("main")
    assert uses and f"go\thand\t1.0\t0\t{uses}\t" in text
    assert "no Reward chart, as the reward equals" in text
    assert during.inner_text(".prompt") == "Go↵\non:"
    assert during.locator('[aria-label^="Reward, guided"] polyline').count() == 2
    assert during.locator('[aria-label^="Staleness"]').count() == 1
    assert during.title().startswith("going · ") and "guesser" in during.title()


def test_filters_find_unguided_rollouts_and_outlast_a_reload(during, midway):
    stored = list(Journal(midway / "rl" / "trajectories.jsonl"))
    count = sum(each["step"] == 14 and not each["template"] for each in stored)
    during.select_option("select[name=Step]", label="14")
    during.select_option("select[name=Template]", label="no template")
    during.click("nav >> text=Trajectories")
    during.reload()
    assert during.url.endswith("#trajectories")
    assert during.inner_text(".trajectories .soft").startswith(f"{count} match")


def test_show_more_keeps_the_focus(during):
    during.focus(".trajectories button")
    during.keyboard.press("Enter")
    assert during.locator(".trajectories .card").count() == 24
    assert during.evaluate("document.activeElement.textContent") == "Show more"


def test_a_sample_has_the_last_step_whole_and_each_kind_of_rollout(
    opened, run, tmp_path, monkeypatch
):
    stored = list(Journal(run / "rl" / "trajectories.jsonl"))
    kinds = {(each["step"], each["template"], each["status"]) for each in stored}
    monkeypatch.setattr("stratagem.report.rollouts.MOST_TRAJECTORIES", len(kinds))
    page = opened(write_report([run], tmp_path))
    [held] = page.evaluate("DATA.runs[0].stages.filter(s => s.kind == 'rl')")
    assert {(t["step"], t["template"], t["status"]) for t in held["trajectories"]} == kinds
    page.select_option("select[name=Step]", label="8")
    said = page.inner_text(".trajectories .soft")
    assert (said.startswith("32 match"), "Step 8 is whole" in said) == (True, True)
    assert "The gold answer is 1." in page.inner_text("main")


def test_two_runs_are_compared_and_an_unfinished_one_has_no_result(
    opened, run, midway, recipe, tmp_path
):
    stratagem.run(recipe, tmp_path / "short", {"stages.rl.steps": 1, "stages.rl.lr": 0})
    page = opened(write_report([midway, tmp_path / "short", run], tmp_path))
    [expected] = stratagem.compare(tmp_path / "short", run)["benchmarks"]
    low, high = (f"{100 * each:+.1f}" for each in expected["ci95"])
    [said] = page.locator(".versus").all_inner_texts()
    assert (
        f"guided minus short: {100 * expected['difference']:+.1f} points, which is beyond" in said
    )
    assert f"interval {low} to {high}" in said
    assert "none yet (rl: step 14 of 22)" in page.inner_text(".runs tr:has-text('going')")
    bar = page.get_attribute(".runs tr:has-text('guided') circle", "fill")
    for title in ("Right answers", "Tokens a rollout"):
        assert page.locator(f'[aria-label="{title}"] g').last.get_attribute("stroke") == bar


def test_a_collapse_is_said_once_and_marked(opened, run, tmp_path):
    out = shutil.copytree(run, tmp_path / "fell")
    rewrite(out / "rl" / "metrics.jsonl", lambda at, step: step | {"reward": float(at < 4)})
    summary = json.loads((out / "summary.json").read_text())
    summary["stages"]["rl"]["collapse"] = {"peak_step": 4, "peak": 1, "now": 0}
    (out / "summary.json").write_text(json.dumps(summary))
    page = opened(write_report([out], out))
    assert page.locator(".warning:has-text('Collapse.')").count() == 1
    assert "collapse" in page.text_content('[aria-label="Right answers"]')


@pytest.mark.parametrize(
    ("text", "maths"),
    [
        *((prices, []) for prices in ("$5 and $3", "$5, $3", "$5-$10", "$2/kg + $.50", "5$ or 3$")),
        *((prices, []) for prices in (r"\$5 = \$x", "$ 5 and $ 3", "$5 (or $x)", "US$5 or US$6")),
        ("It costs $5. Find $x$.", ["$x$"]),
        ("$2x$, $ y + 1 $ and $$z$$", ["$2x$", "$ y + 1 $", "$$z$$"]),
    ],
)
def test_prices_are_text_and_formulas_are_maths(text, maths):
    assert FORMULA.findall(text) == maths


@pytest.mark.parametrize("name", ["summary.json", "recipe.toml", "new.toml", "rl/model/notes"])
def test_a_report_replaces_nothing_but_a_page(run, tmp_path, name):
    out = shutil.copytree(run, tmp_path / "run")
    (out / "rl/model/notes").write_text("mine")
    with pytest.raises(StratagemError, match="not a place for a report"):
        write_report([out], out / name)
    assert write_report([out], write_report([out], tmp_path / "page")) == tmp_path / "page"


def test_a_run_rewrites_its_page_as_it_works(opened, sayer, tmp_path, monkeypatch):
    monkeypatch.setattr(live_report, "_SECONDS_BETWEEN_PAGES", 0)
    monkeypatch.setattr(live_report, "_MOST_SHARE_OF_TIME", 1e9)

    def look(activity):
        if activity.done == 3:
            shutil.copy(tmp_path / "run/report.html", tmp_path / "during.html")

    recipe = small_recipe(sayer, {"test": {"kind": "eval"}}, eval=asking(1, range(4)))
    with watching(look):
        stratagem.run(recipe, tmp_path / "run")
    page = opened(tmp_path / "during.html")
    assert "has not finished 'test'. It has done 2 of 4" in page.inner_text(".warning")
    assert "This page was written at 2" in page.inner_text("main")
    assert "has not finished" not in opened(tmp_path / "run/report.html").inner_text("main")


def test_failures_are_grouped_and_filtered_by_kind_and_back_undoes_it(opened, sayer, tmp_path):
    rows = asking(2, range(3), kind="hard") + asking(1, range(10, 12), kind="easy")
    stratagem.run(small_recipe(sayer, {"test": {"kind": "eval"}}, eval=rows), tmp_path)
    page = opened(tmp_path / "report.html")
    assert page.inner_text(".wraps").strip().split("\n")[1:] == ["hard\t3 of 3\t3"]
    page.click("nav a:text('Trajectories')")
    page.select_option("select[name=Kind]", label="easy")
    assert page.locator(".trajectories .card").count() == 2
    page.go_back()
    page.locator(".trajectories .card").nth(4).wait_for()


@pytest.mark.parametrize(
    ("cue", "answer", "joined"),
    [("It is $\\boxed{", "334}$", "$\\boxed{334}$"), ("It is \\boxed", "{-4}", "\\boxed{-4}")],
)
def test_a_cued_answer_is_one_formula(cue, answer, joined):
    spans = [{}, {"role": "cue", "text": cue}, {"role": "answer", "text": answer}]
    shown = as_shown({}, {"spans": spans, "template": None, "truncated": False})["spans"]
    assert [span["text"] for span in shown] == ["It is ", joined]
