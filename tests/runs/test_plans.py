"""Explore-Execute Chain from end to end, on a tiny real model."""

import json
import logging

import pytest
from datasets import load_dataset
from transformers import AutoTokenizer

import stratagem
from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal
from stratagem.runs.folder import RunFolder
from stratagem.runs.run import dry_run
from tests.stand_ins import HANG_UP, ChatApi

PROBLEMS = [
    {"question": f"Ada has {n} pears and gets one.", "answer": n + 1, "solution": f"It is {n + 1}."}
    for n in range(10, 22)
]


def teacher(body):
    """Plans and executes PROBLEMS, and knows that a patient's answer is A."""
    asked = body["messages"][-1]["content"]
    if "Solve the problem by the plan" in asked:
        return f"1. Add one.\n\\boxed{{{int(asked.split('has ')[1].split()[0]) + 1}}}"
    if "Turn the" in asked:
        return "Here you are:\n1. Add one."
    return "The signs all agree, as a careful look at the case shows at length. \\boxed{A}"


def synthesis(url, **keys):
    writer = f"{url}::concurrency=2,retries=1,key_env=TEACHER_KEY"
    return {
        "stages": {"data": {"kind": "synthesis", "writer": writer, **keys}},
        "data.train": PROBLEMS,
    }


def test_sft_teaches_the_format_and_rl_picks_the_better_plan(plan_run):
    stages = RunFolder(plan_run).summary()["stages"]
    taught, after = stages["after_sft"], stages["after"]
    assert min(taught["well_formed"], taught["adherence"]) > 0.8
    assert 0.2 < taught["accuracy"] < after["accuracy"]
    assert (
        len(AutoTokenizer.from_pretrained(plan_run / "exploit" / "model").encode("</EXECUTION>"))
        == 1
    )


def test_the_opposite_plan_turns_every_answer(taught_run):
    steering = RunFolder(taught_run).summary()["stages"]["after"]["results"][0]["steering"]
    own, corrupted = steering["own"]["accuracy"], steering["corrupted"]
    assert 0 < own < 1
    assert (corrupted["accuracy"], corrupted["loss"]) == pytest.approx((1 - own, 2 * own - 1))


def test_rewards_and_entropies_are_logged_apart(plan_run):
    step = next(iter(Journal(plan_run / "explore" / "metrics.jsonl")))
    assert list(step["rewards"]) == ["answer", "length", "instruction"]
    assert step["entropy_by_role"]["plan"] > step["entropy_by_role"]["execution"] > 0
    assert step["logprob_gap"] < 1e-4


def test_other_trainers_can_read_the_examples(plan_run, tmp_path):
    file = str(plan_run / "data" / "examples.jsonl")
    row = load_dataset("json", data_files=file, cache_dir=tmp_path)["train"][0]
    assert [message["role"] for message in row["messages"]] == ["user", "assistant"]
    expected = f"<EXPLORATION>{row['plan']}</EXPLORATION><EXECUTION>{row['execution']}</EXECUTION>"
    assert row["messages"][1]["content"] == expected


def test_tags_as_text_are_learned_and_the_run_remembers_them(plan_recipe, tmp_path):
    later = dict.fromkeys(f"stages.{name}" for name in ("explore", "exploit", "after"))
    changes = {
        "stages.sft.tags": "text",
        "prompt.max_tokens": 90,
        "stages.after_sft.temperature": 0,
    }
    assert (
        stratagem.run(plan_recipe, tmp_path, later | changes)["stages"]["after_sft"]["well_formed"]
        > 0.9
    )
    assert (
        stratagem.Solver(tmp_path)
        .solve("Ada has 700 apples.")["response"]
        .startswith("<EXPLORATION>")
    )


def test_sft_on_ordinary_solutions_is_the_baseline(plan_recipe, tmp_path):
    rows = [{"question": f"Ada has {n} pears.", "answer": 7, "solution": "Add."} for n in range(64)]
    sft = {"kind": "sft", "target": "solutions", "batch": 8, "epochs": 8, "lr": 0.02}
    summary = stratagem.run(plan_recipe, tmp_path, {"stages": {"sft": sft}, "data.train": rows})
    assert summary["stages"]["sft"]["plans"] is False
    assert stratagem.Solver(tmp_path).solve("Ada has 9 pears.")["response"] == "Add.\n\\boxed{7}"


def test_an_endpoint_that_fails_midway_loses_no_finished_work_and_leaks_no_key(
    plan_recipe, tmp_path, monkeypatch
):
    monkeypatch.setenv("TEACHER_KEY", "sk-hush")
    with ChatApi(lambda body: teacher(body) if len(api.requests) < 14 else HANG_UP) as api:
        with pytest.raises(StratagemError, match=r"no usable reply.*same command again"):
            stratagem.run(plan_recipe, tmp_path, synthesis(api.url))
        finished = len(list(Journal(tmp_path / "data" / "attempts.jsonl")))
        api.reply, api.requests[:] = teacher, []
        results = stratagem.run(plan_recipe, tmp_path, synthesis(api.url))["stages"]["data"]
    assert finished >= 4
    assert len(api.requests) == 1 + 2 * (12 - finished)
    assert (results["kept"], results["adherence"], api.keys) == (12, 1, {"Bearer sk-hush"})
    assert not any(
        b"sk-hush" in path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()
    )


def test_a_synthesis_that_keeps_nothing_says_why_and_keeps_its_attempts(plan_recipe, tmp_path):
    with (
        ChatApi(lambda _: "") as api,
        pytest.raises(StratagemError, match=r"none of 12.*no numbered step"),
    ):
        stratagem.run(plan_recipe, tmp_path, synthesis(api.url))
    assert [each["dropped"] for each in Journal(tmp_path / "data" / "attempts.jsonl")] == [
        "empty_plan"
    ] * 12


@pytest.mark.parametrize("other", [True, False])
def test_the_policy_or_another_local_model_can_write(plan_recipe, guesser, tmp_path, other):
    stage = {"kind": "synthesis", "plan_tokens": 6} | ({"writer": guesser} if other else {})
    with pytest.raises(StratagemError, match="none of 12"):
        stratagem.run(plan_recipe, tmp_path, {"stages": {"data": stage}, "data.train": PROBLEMS})
    assert all(each["sampled_tokens"] for each in Journal(tmp_path / "data" / "attempts.jsonl"))


def test_ef_sft_runs_on_medqas_files_and_trains_fewer_tokens(plan_run, shared, tmp_path):
    rows = (shared / "data" / "medqa" / "test_4options.jsonl").read_text().splitlines()
    short = sorted(rows, key=lambda row: len(json.loads(row)["question"]))
    for name, part in (("train", short[:40]), ("test", short[40:46])):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(part))
    overrides = {"model": str(plan_run), "engine.sampler": "embedded"}
    overrides |= {"data.train": tmp_path / "train.jsonl", "data.eval": tmp_path / "test.jsonl"}
    with ChatApi(teacher) as api:
        summary = stratagem.run(
            "e2c-medical", tmp_path / "run", overrides | {"stages.data.writer": api.url}
        )
    data, sft = summary["stages"]["data"], summary["stages"]["sft"]
    assert set(data["dropped"]) == {"wrong_solution"}
    assert (sft["taught"], sft["taught_from_base"]) == (data["kept"], 1)
    assert 0 < sft["trained_tokens"] < sft["full_sft_tokens"] / 2
    assert all(
        len(p.choices) == 4 and p.answer == "A"
        for p in stratagem.load_problems(tmp_path / "run" / data["examples"])
    )
    assert summary["stages"]["after"]["problems"] > 0


def test_a_question_may_be_taught_several_ways_and_never_a_test_question(plan_recipe):
    rows = [
        {"question": f"Ada has {n} apples.", "answer": 1, "plan": plan, "execution": "\\boxed{1}"}
        for n, plan in [(1, "Add"), (1, "Count"), (600, "Add")]
    ]
    checked = dry_run(plan_recipe, None, {"stages": {"sft": {"kind": "sft", "data": rows}}}).data
    assert [problem.columns["plan"] for problem in checked.stages["sft"]["data"]] == [
        "Add",
        "Count",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stages.sft.target": "plans_only"}, "base_data"),
        ({"stages.sft.lora.rank": 2}, "tags=text"),
        ({"stages.data.distill_prompt": "medicl"}, "Did you mean 'medical'"),
        ({"stages.explore.rewards": "lenght"}, "Did you mean 'length'"),
        ({"stages.data.writer": "http://me:pw@127.0.0.1:1/v1"}, "no password"),
        ({"model": "http://127.0.0.1:1/v1"}, "cannot be trained"),
    ],
)
def test_mistakes_are_found_before_any_work(plan_recipe, change, message):
    with pytest.raises(StratagemError, match=message):
        dry_run(plan_recipe, None, change)


def test_rl_on_plans_that_were_never_taught_is_warned_of(plan_recipe, caplog):
    with caplog.at_level(logging.WARNING):
        dry_run(plan_recipe, None, {"stages.sft": None})
    assert "nothing has taught the model their tags" in caplog.text


UNGRADED = [
    {"instruction": "Which is it?", "input": "A cough.", "output": "The answer is B."},
    {"instruction": "Which is it?", "input": "A rash.", "output": "So \\boxed{A}."},
    {"instruction": "Which is it?", "input": "A fever.", "output": ""},
]


@pytest.mark.parametrize(
    ("keys", "usable"),
    [
        ({"mode": "plans_only"}, 3),
        ({"mode": "plans_only", "solutions": "sampled"}, 1),
        ({"mode": "causal"}, 1),
    ],
)
def test_synthesis_needs_a_gold_only_where_it_grades(recipe, keys, usable):
    stages = {"data": {"kind": "synthesis", **keys}}
    assert (
        len(dry_run(recipe, None, {"stages": stages, "data.train": UNGRADED}).data.train) == usable
    )


def test_a_row_with_neither_gold_nor_solution_is_counted(recipe, tmp_path):
    with ChatApi(teacher) as api:
        changes = synthesis(api.url, mode="plans_only") | {"data.train": UNGRADED}
        done = stratagem.run(recipe, tmp_path, changes)["stages"]["data"]
    assert (done["kept"], done["dropped"]) == (2, {"no_solution": 1})
