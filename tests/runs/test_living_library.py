"""A library that grows, and that a person edits, in real runs."""

import logging
from pathlib import Path

import pytest

import stratagem
from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal
from stratagem.core.problem import Problem
from stratagem.methods.templaterl.library_file import load_library, merge_libraries
from stratagem.runs.library import update_library
from tests.evaluation.test_evaluator import evaluate
from tests.stand_ins import ChatApi
from tests.support import LAST, Scripted, tiny_prompter

MINE = """\
# Mine.
[actions.Add]
prompt = "Add"
max_tokens = 4

[actions.Look]
prompt = "Look"
max_tokens = 2
keywords = ["see"]

[[templates]]
actions = ["Add"]
pcc = 1
"""


def rl(tmp_path, **keys):
    (tmp_path / "mine.toml").write_text(MINE)
    stage = {"kind": "rl", "steps": 4, "batch": 3, "rollouts": 4, "checkpoint_every": 1}
    stage |= LAST | keys
    return {
        "stages": {"library": {"kind": "library", "file": str(tmp_path / "mine.toml")}, "rl": stage}
    }


def at_steps(actions, rollouts=12):
    """A reward that does something as each of these steps is graded."""
    calls = []

    def reward(problem, response):
        calls.append(1)
        if len(calls) % rollouts == 1:
            actions.get(len(calls) // rollouts + 1, lambda: None)()
        return 0

    # A run knows a closure by what it holds, and this one holds the test's own actions.
    reward.__qualname__ = "reward"
    return ["answer", reward]


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("method", ["templates", "plain"])
def test_it_grows_in_training_and_resumes_the_same(recipe, tmp_path, method):
    def miner(body):
        return ["Look, Add", "Add, Look", "Look"][len(body["messages"][-1]["content"]) % 3]

    with ChatApi(miner) as api:
        keys = {
            "method": method,
            "guidance": {"growth": "model", "miner": api.url, "retrieval": "outcome"},
        }
        stratagem.run(recipe, tmp_path / "whole", rl(tmp_path, **keys, rewards=at_steps({})))
        with pytest.raises(KeyboardInterrupt):
            stratagem.run(
                recipe, tmp_path / "cut", rl(tmp_path, **keys, rewards=at_steps({3: interrupt}))
            )
        stratagem.run(recipe, tmp_path / "cut", rl(tmp_path, **keys, rewards=at_steps({})))
    whole, cut = ((tmp_path / name / "library.toml").read_text() for name in ("whole", "cut"))
    library = load_library(tmp_path / "whole")
    assert (whole, whole[:7], (tmp_path / "mine.toml").read_text()) == (cut, "# Mine.", MINE)
    assert {template.origin for template in library.templates} == {"hand", "training"}
    assert sum(template.uses for template in library.templates) == 48 * (method == "templates")
    assert list(Journal(tmp_path / "whole" / "rl" / "metrics.jsonl"))[-1]["method"][
        "library_size"
    ] == len(library.templates)


def test_plans_feed_a_library_by_keywords(plan_run, recipe, tmp_path):
    stage = {
        "kind": "rl",
        "method": "plans",
        "steps": 1,
        "batch": 2,
        "guidance": {"growth": "keywords"},
        **LAST,
    }
    stratagem.run(
        recipe, tmp_path, {"model": str(plan_run), "prompt": None, "stages": {"rl": stage}}
    )
    assert [t.name for t in load_library(tmp_path).templates if t.origin == "training"] == ["OST"]


@pytest.mark.parametrize("edited", ["mine.toml", "run/library.toml"])
def test_an_edit_takes_effect_at_the_next_step_and_a_broken_one_is_ridden_out(
    recipe, tmp_path, edited, caplog
):
    file, broken = tmp_path / edited, MINE.replace('["Add"]', '["Ad"]')
    edits = {
        1: lambda: file.write_text(MINE.replace('t = "Add"', 't = "Sum"')),
        2: lambda: file.write_text(broken),
    }
    with caplog.at_level(logging.WARNING):
        stratagem.run(recipe, tmp_path / "run", rl(tmp_path, rewards=at_steps(edits)))
    prompts = {
        r["step"]: r["spans"][1]["text"]
        for r in Journal(tmp_path / "run" / "rl" / "trajectories.jsonl")
    }
    assert prompts == {1: "Add", 2: "Sum", 3: "Sum", 4: "Sum"}
    assert caplog.text.count("line 12") == caplog.text.count("last good library") == 1
    library = load_library(tmp_path / "run")
    assert (library.actions["Add"].prompt, library.templates[0].uses) == ("Sum", 48)
    assert broken in [path.read_text() for path in tmp_path.rglob("*.toml")]


def test_without_a_library_the_starter_guides_with_a_notice(recipe, guesser, tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        stratagem.run(
            recipe, tmp_path, {"stages.library": None, "stages.rl": None, "stages.after": None}
        )
        solution = stratagem.Solver(guesser, overrides={"prompt.max_tokens": 4}).solve(
            "?", strategy="templates"
        )
    assert caplog.text.count("starter library") == 2
    assert solution["template"] in [template.name for template in load_library(tmp_path).templates]


def growing(folder, golds):
    def reply(context, params):
        if params.role != "step":
            return "0}$"
        return f" fine. Let me check that. \\boxed{{{min(params.seed % 5, 1)}}}"

    problems = [
        Problem(id=str(n), question=f"Say {n}.", answer=gold) for n, gold in enumerate(golds)
    ]
    sampler = Scripted(reply, tiny_prompter(4096))
    [result] = evaluate(sampler, folder, problems, growth="keywords", max_templates=9)
    return result, (folder / result["library"]).read_text(), sampler


def test_growth_at_test_time_is_blind_to_the_gold_and_serves_the_next_problem(tmp_path):
    right, library, _ = growing(tmp_path / "right", "111111")
    wrong, other, _ = growing(tmp_path / "wrong", "777777")
    assert (library, wrong["accuracy"], right["budget"]) == (other, 0, 5)
    assert right["accuracy"] > 0.5
    assert right["library_size"] == [6, 9]
    grown = {
        t.name
        for t in load_library(tmp_path / "right" / "grown-1.toml").templates
        if t.origin == "test"
    }
    first, *later = (
        set(sample["considered"]) for sample in Journal(tmp_path / "right" / "samples.jsonl")
    )
    assert not first & grown
    assert any(considered & grown for considered in later)


def test_growth_at_test_time_resumes_with_the_same_library(tmp_path):
    result, library, sampler = growing(tmp_path, "111111")
    samples = tmp_path / "samples.jsonl"
    samples.write_text("".join(samples.read_text().splitlines(keepends=True)[:4]))
    again, same, resumed = growing(tmp_path, "111111")
    assert (again, same) == (result, library)
    assert 0 < len(resumed.calls) < len(sampler.calls) / 2


def test_a_library_can_be_had_from_solutions_alone_and_no_file_is_overwritten_unasked(
    cli, shared, tmp_path
):
    out, data = tmp_path / "mined.toml", str(tmp_path / "gsm8k.jsonl")
    rows = (shared / "data" / "gsm8k" / "train.jsonl").read_text("utf-8").splitlines(keepends=True)
    Path(data).write_text("".join(rows[:300]), "utf-8")
    shown = cli("library", "update", "--data", data, "--out", out).stdout
    library = load_library(out)
    assert {template.origin for template in library.templates} == {"solutions"}
    assert all(word in shown for word in ("share", "origin", "uses", library.templates[0].name))
    with pytest.raises(StratagemError, match="exists"):
        update_library(Path("starter"), [data], out, None, {})
    mined, _ = update_library(out, ["arithmetic::count=20"], out, None, {})
    assert (
        sum(t.support for t in load_library(out).templates)
        == sum(t.support for t in library.templates) + mined
    )


def test_a_merge_keeps_the_comments_of_both(tmp_path):
    (tmp_path / "a.toml").write_text(MINE)
    (tmp_path / "b.toml").write_text(
        MINE.replace("# Mine.", "# Yours.").replace('["Add"]', '["Look"]  # Good.')
    )
    merge_libraries(tmp_path / "a.toml", tmp_path / "b.toml", tmp_path / "c.toml")
    text = (tmp_path / "c.toml").read_text()
    assert all(part in text for part in ("# Mine.", "# Yours.", '["Look"]  # Good.'))
    assert len(load_library(tmp_path / "c.toml").templates) == 2


def test_edits_of_both_files_add_up_and_one_made_between_stages_is_not_missed(recipe, tmp_path):
    source, own = tmp_path / "mine.toml", tmp_path / "run" / "library.toml"
    edits = {1: lambda: own.write_text(MINE.replace('t = "Add"', 't = "Sum"'))}
    edits[2] = lambda: source.write_text(source.read_text() + "# Only a comment.")
    overrides = rl(tmp_path, rewards=at_steps(edits))
    stratagem.run(recipe, tmp_path / "run", overrides | {"stages.rl": None})
    source.write_text(MINE.replace('t = "Look"', 't = "See"'))
    stratagem.run(recipe, tmp_path / "run", overrides)
    assert [action.prompt for action in load_library(own).actions.values()] == ["Sum", "See"]


def test_a_mined_template_that_is_deleted_stays_out_when_the_stage_is_made_longer(recipe, tmp_path):
    with ChatApi(lambda _: "Look") as api:
        keys = {"guidance": {"growth": "model", "miner": api.url}, "method": "plain"}
        stratagem.run(recipe, tmp_path / "run", rl(tmp_path, steps=2, **keys))
        assert [t.name for t in load_library(tmp_path / "run").templates] == ["Add", "Look"]
        file, api.reply = tmp_path / "run" / "library.toml", lambda _: "Add"
        file.write_text(file.read_text().rpartition("[[templates]]")[0])
        stratagem.run(recipe, tmp_path / "run", rl(tmp_path, steps=3, **keys))
    assert [t.name for t in load_library(tmp_path / "run").templates] == ["Add"]


def test_a_grown_library_that_was_edited_is_not_overwritten(tmp_path):
    growing(tmp_path, "111")
    (tmp_path / "grown-1.toml").write_text("# Mine now.")
    assert growing(tmp_path, "111")[0]["library"] == "grown-2.toml"
