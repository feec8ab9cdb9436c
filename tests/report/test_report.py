"""Real reports, opened in headless Chromium."""

import json
import re
import shutil
from pathlib import Path
from random import Random
from statistics import fmean

import pytest

import stratagem
from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal
from stratagem.core.problem import Problem
from stratagem.report import write_report
from stratagem.report.findings import findings
from stratagem.report.names import run_names
from stratagem.rl.collapse import find_collapse
from tests.seeing import noise
from tests.stand_ins import ChatApi
from tests.support import asking, small_recipe

HOSTILE = (
    "</script><script>document.title='owned'</script><img src=x onerror=\"document.title='owned'\">"
    r"<!-- $\href{javascript:alert(1)}{x}\text{<b>y</b>}$ $\frac{1}{2}$ $\frac{$ "
    "\x1b[31m[bold]\u2028"
)


def points(line):
    return [tuple(map(float, point.split(","))) for point in line.get_attribute("points").split()]


def rewrite(path, change):
    records = [change(at, each) for at, each in enumerate(Journal(path))]
    path.write_text("".join(json.dumps(each) + "\n" for each in records))


def test_it_opens_with_the_answer_and_shows_curves_library_and_search(opened, run):
    page, stages = (
        opened(run / "report.html"),
        json.loads((run / "summary.json").read_text())["stages"],
    )
    before, after = (f"{stages[name]['accuracy']:.1%}" for name in ("before", "after"))
    assert page.inner_text(".headline") == (
        f"Accuracy went from {before} to {after}, which is beyond the noise."
    )
    curve = page.get_attribute('svg[aria-label="Right answers"] polyline', "points")
    assert (len(curve.split()), "NaN" in curve) == (8, False)
    assert page.locator(".node.chosen").count() >= 2
    assert page.locator(".pair .card").count() == 2
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_filters_leave_exactly_the_trajectories_that_match(opened, run):
    page, stored = opened(run / "report.html"), list(Journal(run / "rl" / "trajectories.jsonl"))
    first = next(each for each in stored if each["status"] == "wrong")
    page.select_option("select[name=Step]", label=str(first["step"]))
    page.select_option("select[name=Verdict]", label="wrong")
    page.select_option("select[name=Template]", label=first["template"])
    count = sum(all(r[key] == first[key] for key in ("step", "status", "template")) for r in stored)
    assert page.inner_text(".trajectories .soft") == f"{count} match, of {len(stored)}."
    assert set(page.locator(".trajectories .facts > :first-child").all_inner_texts()) == {"wrong"}
    assert page.locator(".trajectories .role-action.injected").count() > 0
    assert page.locator(".trajectories .role-step.injected").count() == 0


def test_several_runs_are_overlaid_and_a_plan_stands_beside_its_execution(
    opened, cli, run, plan_run, tmp_path
):
    assert cli("report", run, plan_run, cwd=tmp_path).returncode == 0
    page = opened(tmp_path / "report.html")
    lines = page.locator('svg[aria-label="Reward"] polyline').all()
    _, explore, exploit = ([x for x, _ in points(line)] for line in lines)
    assert max(explore) < min(exploit)
    page.select_option("select[name=Run]", label="planner")
    plan, execution = (
        page.locator(f".trajectories .pair .role-{role}").first.bounding_box()
        for role in ("plan", "execution")
    )
    assert (plan["y"], plan["x"] + plan["width"] < execution["x"]) == (execution["y"], True)


def test_all_problems_are_counted_by_outcome_and_a_changed_one_is_shown(
    opened, run, tmp_path, monkeypatch
):
    out = shutil.copytree(run, tmp_path / "run")
    keys = sorted({each["key"] for each in Journal(out / "before" / "samples.jsonl")})
    # The one problem that changes is not among those that the browser of trajectories holds.
    monkeypatch.setattr("stratagem.report.contents._PROBLEMS_SHOWN", 2)
    for stage, right in (("before", keys[8:]), ("after", keys[8:-1])):

        def graded(_, sample, right=right):
            correct = (sample["key"] in right) == (sample["number"] == 0)
            return sample | {"status": "correct" if correct else "no_answer"}

        rewrite(out / stage / "samples.jsonl", graded)
    write_report([out], out / "report.html")
    page = opened(out / "report.html")
    assert page.locator(".outcomes div").all_inner_texts() == [
        "0 wrong → right",
        "1 right → wrong",
        "3 right → right",
        "8 wrong → wrong",
    ]
    verdicts = page.locator(".changes .facts > :first-child")
    assert verdicts.all_inner_texts() == ["right", "no answer"]
    page.select_option("select[name=Outcome]", label="right → right")
    assert verdicts.all_inner_texts() == ["right", "right"]


def test_seeds_are_told_apart_in_one_table_and_share_a_mean_curve(opened, run, tmp_path):
    names = [f"{method}/seed-{seed}" for method in ("grpo", "templates") for seed in range(2)]
    for name, accuracy in zip(names, (0.2, 0.6, 0.7, 0.9), strict=True):
        metrics = shutil.copytree(run, tmp_path / name) / "rl" / "metrics.jsonl"
        rewrite(metrics, lambda _, step, accuracy=accuracy: step | {"accuracy": accuracy})
    metrics.write_text("".join(metrics.read_text().splitlines(keepends=True)[:5]))
    write_report([tmp_path / name for name in names], tmp_path / "report.html")
    page = opened(tmp_path / "report.html")
    assert page.locator(".runs td:first-child").all_inner_texts() == names
    assert page.locator(".legend span:has(i)").all_inner_texts() == [
        "grpo/seed-*",
        "templates/seed-*",
    ]
    lines = page.locator('svg[aria-label="Right answers"] polyline').all()
    low, high, mean, _, _, shortened = map(points, lines)
    assert (mean[0][1], len(shortened)) == (pytest.approx((low[0][1] + high[0][1]) / 2), 5)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_table_of_runs_has_every_final_evaluation_and_no_empty_column(
    opened, run, recipe, tmp_path
):
    def shown(*folders):
        write_report(folders, tmp_path / "report.html")
        page = opened(tmp_path / "report.html")
        return [
            page.locator(f".runs {cell}").all_inner_texts() for cell in ("th", "td:first-child")
        ]

    stratagem.run(recipe, tmp_path / "untrained", {"stages.rl": None})
    header, names = shown(run, tmp_path / "untrained")
    assert names == ["guided", "untrained: before", "untrained: after"]
    assert {"Before", "Change"} <= set(header)
    header, _ = shown(run / "before", tmp_path / "untrained")
    assert not {"Before", "Change"} & set(header)


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        (["/a/demo", "/b/plain"], ["demo", "plain"]),
        (["/a/x/run", "/b/x/run"], ["a/x/run", "b/x/run"]),
        (["/a/grpo/seed-0", "/a/rloo/seed-1"], ["grpo/seed-0", "rloo/seed-1"]),
    ],
)
def test_names_are_as_short_as_tells_them_apart(folders, names):
    assert run_names(list(map(Path, folders))) == names


def test_a_long_run_is_drawn_as_means_and_one_bad_step_is_still_found(opened, run, tmp_path):
    out = shutil.copytree(run, tmp_path / "long")
    metrics = out / "rl" / "metrics.jsonl"
    metrics.write_text(metrics.read_text() * 250)
    rewrite(
        metrics,
        lambda at, step: (
            step | {"step": at + 1, "accuracy": at % 2, "logprob_gap": 0.2 * (at == 9)}
        ),
    )
    write_report([out], out / "report.html")
    page = opened(out / "report.html")
    line = points(page.locator('svg[aria-label="Right answers"] polyline'))
    assert (len(line), len({y for _, y in line})) == (500, 1)
    assert "mean of up to 4 steps" in page.inner_text("main")
    assert "up to 0.20 a token" in page.inner_text("main")


def test_text_stays_text_while_maths_and_images_are_drawn(opened, tmp_path):
    problems = [Problem(id=HOSTILE, question=HOSTILE, answer="1", images=(noise(0),))]
    reply = (200, {"choices": [{"message": {"content": HOSTILE + " \\boxed{<i>1</i>}"}}]})
    with ChatApi(lambda _: reply) as api:
        stratagem.evaluate(api.url, problems, strategy=["greedy", "self-consistency"], out=tmp_path)
    write_report([tmp_path], tmp_path / "report.html")
    page = opened(tmp_path / "report.html")
    assert "owned" not in page.title()
    assert "<script>document.title" in page.inner_text(".card")
    assert (
        page.locator(".card script, .card b, .card i, [href]:not(link, nav a), [onerror]").count()
        == 0
    )
    assert page.locator(".card mfrac").count() == 4
    assert page.locator(".card img").first.evaluate("image => image.naturalWidth") == 84
    assert page.locator('svg[aria-label="(given in Python)"] circle title').count() == 2


def test_a_killed_run_with_many_trajectories_is_sampled_and_says_so(opened, run, tmp_path):
    out = shutil.copytree(run, tmp_path / "killed")
    summary = json.loads((out / "summary.json").read_text())
    summary["stages"] = {"library": summary["stages"]["library"]}
    (out / "summary.json").write_text(json.dumps(summary))
    shutil.rmtree(out / "after")
    lines = (out / "rl" / "trajectories.jsonl").read_text()
    (out / "rl" / "trajectories.jsonl").write_text(lines * 200 + lines[:50])
    with (out / "rl" / "metrics.jsonl").open("a") as file:
        file.write('{"step": 9, "rew')
    (out / "library.toml").write_text("[broken")
    write_report([out], out / "report.html")
    page = opened(out / "report.html")
    assert "has not finished" in page.inner_text(".warning")
    said = page.inner_text(".trajectories .soft")
    assert int(said.split("roughly ")[1].split()[0].replace(",", "")) == pytest.approx(
        256 * 200, rel=0.1
    )
    assert (out / "report.html").stat().st_size < 1_000_000


@pytest.mark.parametrize(
    ("key", "values", "word"),
    [
        ("no_signal", [1, 0.9, 0.8], "Little signal"),
        ("reward", [0.5] * 9 + [0.05] * 4, "Collapse"),
        ("entropy", [1] * 9 + [0.01] * 4, "entropy fell"),
        ("truncated", [0, 0.5, 0.5, 0.5], "Truncation"),
        ("logprob_gap", [0, 0.4], "stale"),
    ],
)
def test_each_trouble_is_named_and_a_healthy_run_has_none(key, values, word):
    healthy = {
        "no_signal": 0.3,
        "reward": 0.5,
        "entropy": 0.4,
        "truncated": 0.02,
        "logprob_gap": 0.02,
    }

    def of(metrics):
        return findings([{"name": "rl", "done": True, "batch": 8, "metrics": metrics}])

    [message] = of([healthy | {key: value} for value in values])
    assert (word in message, of([healthy] * 9)) == (True, [])


def test_the_report_calls_a_collapse_only_what_the_trainer_does():
    """Steady runs with an accuracy of 0.3, of 12 steps of 6 problems."""
    random, alarms = Random(0), 0
    for _ in range(300):
        rewards = [fmean(random.betavariate(0.3, 0.7) for _ in range(6)) for _ in range(12)]
        steps = [{"reward": each, "accuracy": each, "truncated": 0} for each in rewards]
        said = findings([{"name": "rl", "done": True, "batch": 6, "metrics": steps}])
        assert bool(said) == bool(find_collapse(steps, 6))
        alarms += bool(said)
    assert alarms <= 3


def test_a_rejected_model_a_forgotten_kind_and_a_users_stage_are_shown(opened, sayer, tmp_path):
    class Idle(stratagem.Stage):
        def run(self, context, inputs):
            return {}

    rl = {"kind": "rl", "method": "plain", "steps": 3, "batch": 4, "rollouts": 8, "lr": 0.002}
    stages = {
        "before": {"kind": "eval"},
        "idle": {"kind": Idle},
        "rl": rl,
        "after": {"kind": "eval"},
    }
    rows = asking(2, range(50, 62), kind="new") + asking(1, range(70, 82), kind="old")
    recipe = small_recipe(sayer, stages, train=asking(2, range(12)), eval=rows)
    stratagem.run(recipe, tmp_path / "forgot")
    page = opened(tmp_path / "forgot" / "report.html")
    text = page.inner_text("main")
    assert "It fell by more than the noise on old (100% to 0%)." in page.inner_text(".warning")
    assert re.search(r"old\t100.0% of 12\t0.0% of 12\t.100.0.*, beyond the noise", text)
    assert not re.search("NaN|undefined", text)
    assert len(points(page.locator('svg[aria-label="Validation accuracy"] polyline'))) == 2

    stratagem.run(recipe, tmp_path / "idle", {"stages.rl.lr": 0})
    headlines = opened(tmp_path / "idle" / "report.html").locator(".headline").all_inner_texts()
    assert "hands back the model that it was given" in headlines[-1]


def test_a_folder_that_is_no_run_is_explained(tmp_path):
    with pytest.raises(StratagemError, match="holds no run"):
        write_report([tmp_path], tmp_path / "report.html")


def test_two_evaluations_of_the_same_weights_are_no_before_and_after(opened, recipe, tmp_path):
    stratagem.run(recipe, tmp_path, {"stages.rl": None, "stages.after.strategy": "greedy"})
    text = opened(tmp_path / "report.html").inner_text("body")
    assert "greedy" in text
    assert "Accuracy went" not in text


def test_older_weights_are_no_fault_in_asynchronous_rl():
    steps = [{"logprob_gap": 0.3, "staleness.max": 1}, {"logprob_gap": 0.0, "staleness.max": 0}]
    assert findings([{"name": "rl", "done": True, "metrics": steps}]) == []


def test_a_run_by_kind_shows_gains_and_kinds_and_compares_like_with_like(opened, recipe, tmp_path):
    rows = [
        {"question": f"Ada has {n} apples.", "answer": 1, "kind": ["<b>odd", "even"][n % 2]}
        for n in range(12)
    ]
    (tmp_path / "library.toml").write_text(
        '[actions.go]\nprompt = "Go"\n[[templates]]\nactions = ["go"]\npcc = 1\n'
        "gains.even = { problems = 16, guided = 0.75, unguided = 0.25 }"
    )
    stages = {
        "before": {"kind": "eval"},
        "library": {"kind": "library", "file": str(tmp_path / "library.toml")},
        "rl": {"kind": "rl", "steps": 1, "batch": 2, "rollouts": 2, "imitation": 1},
        "after": {"kind": "eval"},
        "after_guided": {"kind": "eval", "strategy": "templates", "budget": 1},
    }
    data = {"data.train": rows[:8], "data.eval": rows[8:]}
    stratagem.run(recipe, tmp_path / "run", {"stages": stages, **data})
    text = opened(tmp_path / "run" / "report.html").inner_text("body")
    assert "from 'before' to 'after' (" in text
    assert "go\teven\t16\t25.0%\t75.0%\t+50.0" in text
    assert "\n<b>odd\t" in text


@pytest.mark.parametrize(("accuracy", "warnings"), [(0.9, 0), (0.0, 1)])
def test_flat_groups_teach_an_imitating_stage_if_they_are_right(accuracy, warnings):
    steps = [{"no_signal": 1.0, "accuracy": accuracy}] * 3
    stage = {"name": "rl", "done": True, "imitates": True, "metrics": steps}
    assert len(findings([stage])) == warnings
