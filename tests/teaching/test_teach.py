"""`teach` from end to end. The model is right for pears. Apples need a 2, which it
gives only after a worked example."""

import csv
import json
import shutil
import tomllib
from dataclasses import replace

import pytest
import torch

import stratagem
from stratagem import StopRun, StratagemError
from stratagem.core.files import Journal
from stratagem.methods.plain import Plain
from stratagem.runs.folder import RunFolder
from tests.launch import on_two_ranks
from tests.runs.test_survival import outcome
from tests.stand_ins import ChatApi, Vllm
from tests.support import asking, read_weights
from tests.teaching.conftest import WORKED

ROWS = asking(2, range(40), kind="apples") + asking(1, range(40), "pears", kind="pears")
TEST = asking(2, range(100, 106), kind="apples") + asking(1, range(100, 106), "pears", kind="pears")
EXAMPLES = asking(2, (200, 201), kind="apples", solution=WORKED)
ENGINE = {"engine.device": "cpu", "engine.dtype": "float32"}
ROUNDS = {"stages.rounds.lr": 0.01, "stages.rounds.batch": 16, "stages.rounds.anchors": 3}
SMALL = ENGINE | ROUNDS | {"prompt.instruction": "", "prompt.max_tokens": 16}
SMALL |= {"prompt.answer_cue": "", "stages.rounds.steps": 5, "data.held_out": 12}
SMALL |= {"stages.rl.steps": 1, "stages.rl.batch": 2, "stages.rounds.retries": 1}
SMALL |= {"stages.rounds.lr": 0.003, "stages.rounds.mini_batch": 4}


def teach(model, out, rows=ROWS, keys=None, **given):
    given = {"test": TEST, "examples": EXAMPLES, "tokens": 400_000} | given
    return stratagem.teach(model, rows, out, overrides=SMALL | (keys or {}), **given)


def guides(summary):
    return {kind: each["guide"] for kind, each in summary["stages"]["race"]["kinds"].items()}


def accuracies(summary):
    return [summary["stages"][name]["accuracy"] for name in ("before", "after")]


def write_rows(file, rows):
    file.write_text("\n".join(map(json.dumps, rows)))
    return str(file)


@pytest.fixture(scope="module")
def taught(follower, once):
    return once("teach", lambda folder: teach(follower, folder))


def test_a_guide_wins_where_it_helps_and_the_gain_stays_without_it(taught):
    summary = RunFolder(taught).summary()
    assert guides(summary) == {"apples": "examples", "pears": "none"}
    assert accuracies(summary) == [0.5, 1]
    assert summary["outcome"]["stage"] == "rounds"
    for sample in stratagem.read_samples(taught):
        assert sample.record["trajectories"][0]["spans"][0]["text"].count("Ada") == 1


def test_no_rollout_is_of_a_test_or_a_validation_problem(taught):
    raced = [r for heat in Journal(taught / "race/heats.jsonl") for r in heat["rollouts"]]
    asked = {each["question"] for each in [*raced, *Journal(taught / "rounds/trajectories.jsonl")]}
    held = {each["question"] for each in Journal(taught / "validation-problems.jsonl")}
    assert (len(held), len(asked) > 30) == (12, True)
    assert not asked & (held | {row["question"] for row in TEST})


def test_guidance_fades_and_every_round_is_anchored(taught):
    steps = list(Journal(taught / "rounds/metrics.jsonl"))
    assert steps[1]["guided"] > steps[-1]["guided"] == 0
    assert all(step["lessons"]["anchor"] for step in steps)


def test_a_stopped_run_resumes_to_the_same_model(follower, taught, tmp_path):
    def stop(metrics):
        if (metrics["stage"], metrics["step"]) == ("rounds", 3):
            raise StopRun

    teach(follower, tmp_path, callbacks=[stop])
    assert "has not finished 'rounds'" in (tmp_path / "report.html").read_text("utf-8")
    teach(follower, tmp_path)
    assert outcome(tmp_path)[:2] == outcome(taught)[:2]


def test_the_stored_recipe_and_an_edited_guide_file_run(follower, taught, tmp_path):
    text = (taught / "race/guides.toml").read_text("utf-8")
    assert tomllib.loads(text)["kinds"]["apples"]["examples"][0]["solution"] == WORKED
    (edited := tmp_path / "guides.toml").write_text(text.replace('"examples"', '"answers"'))
    keys = {"data.train": ROWS, "data.eval": TEST, "stages.race.examples": None}
    keys |= {"stages.race.file": str(edited), "stages.rounds.steps": 1}
    summary = stratagem.run(taught / "recipe.toml", tmp_path / "run", keys)
    assert (guides(summary)["apples"], summary["stages"]["race"]["sampled_tokens"]) == (
        "answers",
        0,
    )
    assert next(iter(Journal(tmp_path / "run/rounds/metrics.jsonl")))["lessons"]["answer"]


def test_kinds_are_found_by_wording_and_solutions_in_the_data_are_examples(follower, tmp_path):
    rows = asking(2, range(40), solution=WORKED) + asking(1, range(40), "pears")
    summary = teach(follower, tmp_path, rows, examples=None)
    assert sorted(guides(summary).values()) == ["examples", "none"]
    assert accuracies(summary) == [0.5, 1]


def test_a_teacher_is_asked_once_and_only_its_right_solutions_are_shown(follower, tmp_path):
    with ChatApi(lambda _: WORKED) as api:
        summary = teach(follower, tmp_path, examples=None, teacher=api.url)
        asked = [json.dumps(body["messages"]) for _, body in api.requests if body]
        shutil.rmtree(tmp_path / "after")
        teach(follower, tmp_path, examples=None, teacher=api.url)
        assert len([body for _, body in api.requests if body]) == len(set(asked)) == len(asked)
    race = summary["stages"]["race"]
    assert guides(summary) == {"apples": "teacher", "pears": "none"}
    assert "teacher" not in race["kinds"]["pears"]["race"]
    assert race["teacher_tokens"] == 2 * len(asked)
    assert accuracies(summary) == [0.5, 1]


def test_a_model_that_follows_no_guide_is_trained_on_the_teachers_solutions(sayer, tmp_path):
    with ChatApi(lambda _: "So.\n\\boxed{3}") as api:
        given = {"examples": None, "teacher": api.url, "test": asking(3, range(100, 104))}
        summary = teach(sayer, tmp_path, asking(3, range(60)), **given)
        last = [body for _, body in api.requests if body][-1]["messages"][-1]["content"]
    assert "\\boxed{1}" in last, "It is shown the student's mistake."
    assert guides(summary) == {"any": "tuned"}
    assert next(iter(Journal(tmp_path / "rounds/metrics.jsonl")))["lessons"]["example"] >= 10


class Hint(stratagem.Guide):
    async def rollout(self, writer, problem, seed):
        assert problem.answer is None
        turns = (("user", "Ada has 7 apples."), ("assistant", WORKED))
        return await Plain(writer).rollout(replace(problem, history=turns), 0, seed)


def test_a_guide_of_ones_own_races_and_teaches(follower, tmp_path):
    keys = {"stages.race.guides": ["none", name := f"{__name__}:Hint"]}
    summary = teach(follower, tmp_path, keys=keys, examples=None)
    assert guides(summary) == {"apples": name, "pears": "none"}
    assert accuracies(summary) == [0.5, 1]


def test_a_model_that_needs_no_teaching_is_handed_back(follower, tmp_path):
    rows, test = asking(1, range(60), "pears"), asking(1, range(100, 104), "pears")
    summary = teach(follower, tmp_path, rows, {"stages.rounds.lr": 0}, test=test, examples=None)
    assert not summary["outcome"]["trained"]
    assert torch.equal(read_weights(tmp_path / "rounds/model"), read_weights(follower))


def test_a_table_of_labels_needs_no_option_and_the_reply_is_the_label(sayer, tmp_path):
    with (file := tmp_path / "tickets.csv").open("w", newline="") as table:
        rows = [
            (f"Ada has {n} {fruit}.", f"{fruit}_desk")
            for n in range(60)
            for fruit in ("apples", "pears")
        ]
        csv.writer(table).writerows([("Message", "Queue"), *rows])
    keys = ENGINE | ROUNDS | {"stages.rounds.lora.rank": 0, "stages.rounds.epochs": 12}
    summary = stratagem.teach(sayer, str(file), tmp_path / "run", overrides=keys)
    [result], samples = (
        summary["stages"]["after"]["results"],
        stratagem.read_samples(tmp_path / "run"),
    )
    prompt = samples[0].record["trajectories"][0]["spans"][0]["text"]
    assert "apples_desk\npears_desk" in prompt
    assert "boxed" not in prompt
    assert (len(samples), summary["stages"]["race"]["sampled_tokens"]) == (24, 0)
    assert all(each.response == each.gold for each in samples)
    assert {label: own["accuracy"] for label, own in result["by_label"].items()} == {
        "apples_desk": 1,
        "pears_desk": 1,
    }


def test_extraction_needs_no_option_and_the_reply_is_the_json(sayer, tmp_path):
    rows = [{"text": f"Ada has {n} pears.", "output": {"who": "Ada"}} for n in range(70)]
    keys = ENGINE | ROUNDS | {"stages.rounds.lora.rank": 0, "stages.rounds.epochs": 16}
    summary = stratagem.teach(
        sayer, write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "run", overrides=keys
    )
    assert '"who"' in summary["recipe"]["prompt"]["instruction"]
    assert accuracies(summary) == [0, 1]
    assert json.loads(stratagem.read_samples(tmp_path / "run")[0].response) == {"who": "Ada"}


def test_two_ranks_teach_as_one_does(follower, taught, tmp_path):
    sources = {"data": ROWS, "test": TEST, "examples": EXAMPLES}
    flags = [
        f"--{name}={write_rows(tmp_path / f'{name}.jsonl', rows)}" for name, rows in sources.items()
    ]
    flags += [f"--set={key}={json.dumps(value)}" for key, value in SMALL.items()]
    out = tmp_path / "run"
    printed = on_two_ranks(
        "stratagem", "teach", "--model", follower, "--tokens", "400000", "--out", out, *flags
    )
    one, two = (RunFolder(each).summary() for each in (taught, out))
    assert two["stages"]["race"]["kinds"] == one["stages"]["race"]["kinds"]
    assert accuracies(two) == [0.5, 1]
    assert printed.stderr.count("The task is taken to be") == 1


def test_it_samples_with_vllm(follower, tmp_path):
    with Vllm(follower) as server:
        keys = {"engine.sampler": "vllm", "engine.vllm.servers": server.url}
        summary = teach(follower, tmp_path, keys=keys)
    assert guides(summary) == {"apples": "examples", "pears": "none"}
    assert accuracies(summary) == [0.5, 1]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rows": ROWS[:5]}, "only 5 usable problems"),
        ({"examples": asking(2, (200, 201))}, "No row of --examples has a worked solution"),
        ({"tokens": 0}, "--tokens is 0"),
        ({"keys": {"stages.race.guides": ["exmples"]}}, "no guide 'exmples'.*examples"),
        ({"keys": {"stages.race.guides": ["json:loads"]}}, "subclass of stratagem.Guide"),
        ({"teacher": "no/such/folder"}, "no/such/folder"),
    ],
)
def test_bad_input_is_refused_before_any_work(follower, tmp_path, given, message):
    with pytest.raises(StratagemError, match=message):
        teach(follower, tmp_path / "run", **given)
    assert not (tmp_path / "run/before").exists()


def plan_writer(answer):
    """A teacher who distils every solution into one step, and executes it to `answer`."""

    def reply(body):
        asked = json.dumps(body["messages"][-1])
        return "1. Add." if "Turn the solution" in asked else f"1. Add.\n\\boxed{{{answer}}}"

    return ChatApi(reply)


PLANS = {"prompt.max_tokens": 70, "stages.routes.problems": 60, "stages.routes.plan_tokens": 16}
PLANS |= {"stages.sft.lora.rank": 0, "stages.sft.lr": 0.01, "stages.sft.steps": 90}
PLANS |= {"stages.sft.batch": 4, "stages.sft.validate_every": 90, "stages.explore.steps": 1}
PLANS |= {"stages.scorer.problems": 12, "stages.scorer.temperature": 2}
PLANS |= {"stages.race.guides": ["examples", "none"]}


def test_plans_are_taught_from_the_runs_own_rollouts_and_scored(follower, tmp_path):
    with plan_writer(2) as api:
        summary = teach(follower, tmp_path, keys=PLANS, plans=True, teacher=api.url)
    taught = {each["answer"]: each for each in Journal(tmp_path / "routes/examples.jsonl")}
    assert taught["2"]["execution"] == "1. Add.\n\\boxed{2}"
    assert taught["1"]["execution"] == taught["1"]["solution"], "The teacher was wrong there."
    results = summary["stages"]["after_plans"]["results"]
    assert [each["strategy"] for each in results] == ["greedy", "plan-score"]
    assert results[0]["accuracy"] == 1
    solved = stratagem.Solver(tmp_path).solve(TEST[0]["question"], strategy="plan-score")
    assert "<EXPLORATION>" in solved["response"]


def test_if_plans_ruin_the_model_the_run_hands_back_what_it_had_gained(follower, tmp_path, caplog):
    keys = PLANS | {"stages.sft.lr": 3, "stages.sft.steps": 2, "stages.sft.keep": "last"}
    earlier = {key: PLANS[key] for key in ("prompt.max_tokens", "stages.race.guides")}
    with plan_writer(2) as api:
        # --plans is added to a run that has finished.
        teach(follower, tmp_path, keys=earlier, teacher=api.url)
        summary = teach(follower, tmp_path, keys=keys, plans=True, teacher=api.url)
    assert (summary["outcome"]["stage"], summary["stages"]["after_plans"]["accuracy"]) == (
        "rounds",
        1,
    )
    assert "fits no scorer, as the model writes no plans" in caplog.text


def test_a_library_is_searched_on_problems_of_its_own_before_the_race(follower, tmp_path):
    keys = {"stages.library.seeds": 24, "stages.library.validation": 6}
    summary = teach(follower, tmp_path, keys=keys, templates=True)
    assert list(summary["stages"])[:3] == ["before", "library", "race"]
    assert set(tomllib.loads((tmp_path / "library.toml").read_text())["kinds"]) == {
        "apples",
        "pears",
    }
    assert "templates" not in summary["stages"]["race"]["kinds"]["pears"]["race"]
    assert accuracies(summary) == [0.5, 1]


@pytest.mark.parametrize("option", ["plans", "templates"])
def test_labels_have_no_working_to_plan(sayer, tmp_path, option):
    rows = [{"text": f"Ada has {n} pears.", "label": ["few", "many"][n > 9]} for n in range(20)]
    with pytest.raises(StratagemError, match=f"--{option} needs a task"):
        stratagem.teach(sayer, rows, tmp_path, **{option: True})


def test_a_small_budget_ends_the_race_before_every_guide_has_run(follower, tmp_path):
    keys = {k: v for k, v in SMALL.items() if not k.startswith("stages.rl.")}
    given = {"test": TEST, "examples": EXAMPLES, "tokens": 30, "overrides": keys}
    summary = stratagem.teach(follower, ROWS, tmp_path, **given)
    assert len(list(Journal(tmp_path / "race/heats.jsonl"))) == 1
    assert guides(summary)["apples"] == "examples"
    assert summary["stages"]["rounds"]["trained_tokens"]
