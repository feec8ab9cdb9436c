"""Every stage that trains validates, and a run hands back no model worse than it was given.

The model boxes a 1, or less often a 2. So RL gains where the answer is 2, and does harm where the
answer is 1 and the reward is turned round.
"""

import json
import re
import shutil
from collections import Counter

import pytest
import tomlkit
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import stratagem
from stratagem import StopRun, StratagemError
from stratagem.cli.run import print_outcome
from stratagem.core.files import Journal
from stratagem.runs.folder import RunFolder
from stratagem.runs.run import dry_run
from tests.launch import on_two_ranks
from tests.runs.test_survival import outcome
from tests.stand_ins import Vllm
from tests.support import LAST, asking, read_weights, small_recipe

EVAL = {"kind": "eval"}
RL = {"kind": "rl", "method": "plain", "steps": 3, "batch": 4, "rollouts": 8, "lr": 0.002}
RL |= {"schedule": "constant", "warmup": 0}
HARM = RL | {"reward_weights": [-1], "steps": 9, "validate_every": 3}
SFT = {"kind": "sft", "target": "solutions", "batch": 8, "lr": 0.01}
LORA = {"lora": {"rank": 4}, "lr": 0.012}
TRAIN, TEST = range(48), range(100, 112)
QUESTION = "Ada has 200 apples."


def define(model, answer, **stages):
    return small_recipe(model, stages, train=asking(answer, TRAIN), eval=asking(answer, TEST))


def numbers(problems):
    questions = (p["question"] if isinstance(p, dict) else p.question for p in problems)
    return {int(re.search(r"\d+", question)[0]) for question in questions}


def printed(run, capsys):
    print_outcome(run, RunFolder(run).summary())
    return capsys.readouterr().out


def shown(run):
    """What the report's page holds of the outcome."""
    page = (run / "report.html").read_text("utf-8")
    return json.JSONDecoder().raw_decode(page.partition('"outcome":')[2])[0]


def stop_at(step):
    def callback(metrics):
        if metrics["step"] == step:
            raise StopRun

    return [callback]


@pytest.fixture(scope="module")
def harmful(sayer):
    return define(sayer, 1, before=EVAL, rl=HARM, after=EVAL)


@pytest.fixture(scope="module")
def harmed(harmful, once):
    return once("harmed", lambda folder: stratagem.run(harmful, folder))


@pytest.fixture
def copied(harmed, tmp_path):
    return shutil.copytree(harmed, tmp_path / "run")


def test_held_out_rows_are_even_by_kind_and_no_stage_sees_them(sayer, tmp_path):
    plan = {"plan": "1. Add.", "execution": "1. Add.\n\\boxed{1}"}
    rows = asking(1, range(40), kind="many", **plan) + asking(1, range(40, 60), kind="few", **plan)
    search = {"kind": "library", "seeds": 6, "iterations": 1, "votes": 2, "pcc": "lexical"}
    stages = {
        "library": search | {"actions": {"go": {"prompt": ""}}},
        "data": {"kind": "synthesis", "writer": "data"},
        "sft": {"kind": "sft", "batch": 40, "lr": 0},
        "rl": RL | {"steps": None, "epochs": 1, "batch": 34, "rollouts": 2},
    }
    recipe = small_recipe(sayer, stages, train=rows + asking(1, TEST), eval=asking(1, TEST))
    held = dry_run(recipe, None, {}).data.validated_on
    summary = stratagem.run(recipe, tmp_path)
    searched, written, trained = (
        numbers(Journal(tmp_path / name))
        for name in ("library/search.jsonl", "data/examples.jsonl", "rl/trajectories.jsonl")
    )
    assert held["sft"] == held["rl"]
    assert Counter(problem.kind for problem in held["rl"]) == {"many": 10, "few": 10}
    assert searched | written | trained == set(range(60)) - numbers(held["rl"])
    assert (summary["data"]["held_out"], summary["stages"]["sft"]["taught"]) == (20, len(written))
    for stage in ("sft", "rl"):
        first, last = Journal(tmp_path / stage / "validation.jsonl")
        assert (first["step"], last["step"], first["problems"]) == (0, 1, 20)
        assert {k: own["problems"] for k, own in first["by_kind"].items()} == {
            "many": 10,
            "few": 10,
        }


def test_the_users_validation_source_is_used_without_its_test_problems(sayer):
    recipe = define(sayer, 1, rl=RL)
    data = dry_run(recipe, None, {"data.validation": asking(1, [*range(40, 60), *TEST])}).data
    assert numbers(data.validated_on["rl"]) == set(range(40, 60))
    assert (numbers(data.train), data.held_out) == (set(range(40)), [])


def test_stages_with_their_own_data_train_on_nothing_that_another_validates_on(sayer):
    taught = asking(1, range(24, 96), solution="\\boxed{1}")
    data = dry_run(define(sayer, 1, sft=SFT | {"data": taught}, rl=RL), None, {}).data
    held = numbers(data.validated_on["sft"]) | numbers(data.validated_on["rl"])
    assert [len(each) for each in data.validated_on.values()] == [24, 16]
    assert numbers(data.learned) == set(range(96)) - held


def test_a_model_that_gains_is_handed_back(sayer, tmp_path, capsys):
    summary = stratagem.run(define(sayer, 2, before=EVAL, rl=RL | LORA, after=EVAL), tmp_path)
    before, rl, after = summary["stages"].values()
    assert (before["accuracy"], rl["kept"], after["accuracy"]) == (0, "trained", 1)
    assert [rl["validation"][side]["accuracy"] for side in ("start", "trained")] == [0, 1]
    assert not (tmp_path / "rl" / "rejected").exists()
    assert printed(tmp_path, capsys).splitlines()[-3:] == [
        "'rl': on 16 validation problems, the accuracy was 0% at the start and 100% at step 3.",
        "The run hands back the model of 'rl', from step 3.",
        "No kind and no evaluation source fell by more than the noise.",
    ]


def test_a_stage_that_has_clearly_fallen_stops_and_keeps_its_start(harmed, sayer):
    before, rl, after = RunFolder(harmed).summary()["stages"].values()
    assert (rl["steps"], rl["validation"]["stopped"], rl["kept"]) == (3, True, "start")
    assert [rl["validation"][side]["accuracy"] for side in ("start", "trained")] == [1, 0]
    assert before["accuracy"] == after["accuracy"] == 1
    assert torch.equal(read_weights(harmed / "rl" / "model"), read_weights(sayer))


def test_the_rejected_model_and_its_checkpoint_are_kept(harmed):
    overrides = {"prompt.instruction": "", "prompt.max_tokens": 8}
    solver = stratagem.Solver(harmed / "rl" / "rejected" / "model", overrides=overrides)
    assert solver.solve(QUESTION)["answer"] == "2"
    assert [path.name for path in (harmed / "rl" / "checkpoints").iterdir()] == ["step-00000003"]


def test_the_last_lines_the_summary_and_the_report_say_that_nothing_was_gained(harmed, capsys):
    said = RunFolder(harmed).summary()["outcome"]
    lines = [*said["validation"], said["verdict"], *said["findings"]]
    assert lines[:4] == [
        "'rl' stopped after step 3, clearly below its start.",
        "'rl': on 16 validation problems, the accuracy was 100% at the start and 0% at step 3. It "
        "keeps the model it started from.",
        "Training gained nothing, so the run hands back the model that it was given.",
        "Training made the model worse. Try a lower lr than 0.002.",
    ]
    assert printed(harmed, capsys).splitlines()[-len(lines) :] == lines
    assert (said["trained"], shown(harmed)) == (False, said)


def test_solve_and_export_get_the_start(harmed, sayer, tmp_path):
    assert stratagem.Solver(harmed).solve(QUESTION)["answer"] == "1"
    assert torch.equal(read_weights(stratagem.export(harmed, tmp_path / "a")), read_weights(sayer))
    with pytest.raises(StratagemError, match="handed back the model that it was given"):
        stratagem.export(harmed, tmp_path / "b", adapter=True)


def test_serve_gets_the_start(harmed):
    from tests.serve.test_serve import chat, serving

    with serving(harmed) as client:
        reply = chat(client, harmed.name, [{"role": "user", "content": QUESTION}], temperature=0)
    assert reply.choices[0].message.content == "\\boxed{1}"


def test_the_next_stage_and_an_exported_adapter_leave_a_rejected_stage_out(sayer, tmp_path):
    stages = {
        "up": RL | LORA,
        "down": HARM | LORA | {"temperature": 2},
        "next": RL | LORA | {"steps": 1, "lr": 0},
    }
    done = stratagem.run(define(sayer, 2, **stages), run := tmp_path / "run")
    assert [each["kept"] for each in done["stages"].values()] == ["trained", "start", "start"]
    assert next(iter(Journal(run / "next" / "validation.jsonl")))["accuracy"] == 1
    assert torch.equal(read_weights(run / "next" / "model"), read_weights(run / "up" / "model"))
    assert (run / "down" / "rejected" / "adapter" / "adapter_model.safetensors").exists()
    assert done["outcome"]["verdict"] == "The run hands back the model of 'up', from step 3."

    adapter = stratagem.export(run, tmp_path / "adapter", adapter=True)
    merged = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(sayer), adapter)
    ids, expected = (
        torch.tensor([[5, 60, 70]]),
        AutoModelForCausalLM.from_pretrained(run / "up/model"),
    )
    assert torch.allclose(merged(ids).logits, expected(ids).logits, atol=1e-4)


def test_an_experiment_can_ask_for_the_last_model_and_then_nothing_is_held_out(sayer, tmp_path):
    stage = HARM | LAST | {"validate_every": None, "steps": 3}
    summary = stratagem.run(define(sayer, 1, rl=stage, after=EVAL), tmp_path)
    assert (summary["stages"]["after"]["accuracy"], summary["data"]["held_out"]) == (0, 0)
    assert not list(Journal(tmp_path / "rl" / "validation.jsonl"))


def test_the_last_model_can_be_asked_for_afterwards_and_the_best_again(harmful, copied, sayer):
    last = stratagem.run(harmful, copied, {"stages.rl.keep": "last"})
    assert (last["stages"]["rl"]["steps"], last["stages"]["after"]["accuracy"]) == (9, 0)
    assert last["outcome"]["fell"] == ["(given in Python) (100% to 0%)"]
    assert not (copied / "rl" / "rejected").exists()
    best = stratagem.run(harmful, copied, {"stages.rl.keep": "best"})
    assert (best["stages"]["rl"]["kept"], best["stages"]["after"]["accuracy"]) == ("start", 1)


def test_asking_for_the_last_afterwards_trains_on_no_held_out_row(sayer, tmp_path):
    rows = asking(1, TRAIN, solution="\\boxed{2}")
    recipe = small_recipe(sayer, {"sft": SFT | {"epochs": 2}}, train=rows)
    first = stratagem.run(recipe, tmp_path)["stages"]["sft"]
    rejected = read_weights(tmp_path / "sft" / "rejected" / "model")
    last = stratagem.run(recipe, tmp_path, {"stages.sft.keep": "last"})["stages"]["sft"]
    assert (first["kept"], last["kept"]) == ("start", "trained")
    assert (last["taught"], last["steps"]) == (first["taught"], 8) == (32, 8)
    assert first["steps"] < 8 or torch.equal(read_weights(tmp_path / "sft" / "model"), rejected)


@pytest.mark.parametrize("change", [{"stages.rl.keep": "best"}, {"stages.more": RL}], ids=str)
def test_rows_that_were_trained_on_are_not_held_out_afterwards(sayer, tmp_path, change):
    recipe = define(sayer, 2, rl=RL | LAST)
    stratagem.run(recipe, tmp_path)
    summary = stratagem.run(recipe, tmp_path, change)
    assert summary["data"]["held_out"] == 0
    assert "on 16 training problems (none were held out)" in summary["outcome"]["validation"][-1]


@pytest.mark.parametrize("step", [2, 3])
def test_a_run_that_is_cut_before_or_at_its_early_stop_ends_alike(harmful, harmed, tmp_path, step):
    assert "rl" not in stratagem.run(harmful, tmp_path, callbacks=stop_at(step))["stages"]
    stratagem.run(harmful, tmp_path)
    assert outcome(tmp_path) == outcome(harmed)


def test_a_stage_that_stopped_early_takes_no_further_step(harmful, harmed, copied):
    assert stratagem.run(harmful, copied) == RunFolder(harmed).summary()
    longer = stratagem.run(harmful, copied, {"stages.rl.steps": 20})["stages"]
    assert (longer["rl"]["steps"], longer["rl"]["kept"], longer["after"]["accuracy"]) == (
        *(3, "start", 1),
    )


def test_a_stage_that_a_callback_ends_is_judged_too_and_a_loaded_model_comes_back(sayer, tmp_path):
    def finish(metrics):
        raise StopRun(finish_stage=True)

    model = AutoModelForCausalLM.from_pretrained(sayer)
    loaded = {"model": model, "tokenizer": AutoTokenizer.from_pretrained(sayer)}
    recipe = define(sayer, 1, rl=HARM | {"lr": 0.004})
    rl = stratagem.run(recipe, tmp_path, callbacks=[finish], **loaded)["stages"]["rl"]
    assert (rl["steps"], rl["kept"], rl["validation"]["trained"]["accuracy"]) == (1, "start", 0)
    assert torch.equal(read_weights(tmp_path / "rl" / "model"), read_weights(sayer))


def test_a_stage_that_is_added_goes_on_from_the_format_and_not_from_the_given_model(
    sayer, tmp_path
):
    taught = asking(2, range(200, 212), plan="1. Add.", execution="1. Add.\n\\boxed{2}")
    sft = {"kind": "sft", "tags": "tokens", "data": taught, "batch": 2, "steps": 60, "lr": 0.015}
    sft |= {"validate_every": 60}
    keys = {"prompt.max_tokens": 30, "data.validation": asking(1, TEST), "data.eval": None}
    recipe = define(sayer, 1, sft=sft)
    assert stratagem.run(recipe, tmp_path, keys)["stages"]["sft"]["kept"] == "given"
    keys["stages.rl"] = RL | {"method": "plans", "steps": 1, "batch": 1, "lr": 0}
    sft, rl = stratagem.run(recipe, tmp_path, keys)["stages"].values()
    [step] = Journal(tmp_path / "rl" / "metrics.jsonl")
    assert (sft["kept"], step["well_formed"] > 0.5, rl["kept"]) == ("trained", True, "given")


def test_the_best_step_is_handed_on_though_later_ones_fell_back(sayer, tmp_path):
    """Two steps move towards the right answer, and the rest away from it."""

    def turning(inputs):
        return inputs.logprobs * inputs.advantages * (-1 if len(steps) < 2 else 1)

    def run(name, callbacks=()):
        steps[:] = Journal(tmp_path / name / "rl" / "metrics.jsonl")
        return stratagem.run(recipe, tmp_path / name, callbacks=[steps.append, *callbacks])

    turning.__qualname__, steps = "turning", []
    recipe = define(
        sayer, 2, rl=RL | {"loss": turning, "steps": 8, "validate_every": 2}, after=EVAL
    )
    rl, after = run("whole")["stages"].values()
    found = [each["accuracy"] for each in Journal(tmp_path / "whole/rl/validation.jsonl")]
    assert (found[:2], found[-1]) == ([0, 1], 0)
    assert (rl["steps"], rl["kept"], after["accuracy"]) == (8, "trained", 1)
    assert rl["validation"]["step"] < 8
    run("cut", stop_at(7))
    run("cut")
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")


def test_a_verifier_that_is_edited_during_a_stage_measures_both_models(sayer, tmp_path):
    def run(wanted, **options):
        rows = stratagem.load_problems(asking(1, TRAIN), verifier=lambda _, reply: wanted in reply)
        return stratagem.run(small_recipe(sayer, {"rl": RL}, train=rows), tmp_path, **options)

    run("2", callbacks=stop_at(2))
    rl = run("1")["stages"]["rl"]
    assert [rl["validation"][side]["accuracy"] for side in ("start", "trained")] == [1, 0]
    assert rl["kept"] == "start"


@pytest.mark.parametrize(("after", "accuracy"), [({}, 1), ({"strategy": "templates"}, 0)])
def test_validation_is_guided_only_if_the_run_ships_its_library(sayer, tmp_path, after, accuracy):
    (file := tmp_path / "mine.toml").write_text(
        "[actions.go]\nprompt = '\\boxed{3}'\nmax_tokens = 1\n"
        '[[templates]]\nactions = ["go"]\npcc = 1'
    )
    stages = {"library": {"kind": "library", "file": str(file)}}
    stages |= {"rl": RL | {"method": "templates", "steps": 1, "lr": 0}, "after": EVAL | after}
    done = stratagem.run(define(sayer, 1, **stages), tmp_path / "run")["stages"]
    found = done["rl"]["validation"]
    assert (found["guided"], found["start"]["accuracy"]) == (bool(after), accuracy)
    strategy = stratagem.Solver(tmp_path / "run").solve(QUESTION)["strategy"]
    assert strategy == after.get("strategy", "greedy")


def test_sft_on_replies_without_an_answer_is_judged_by_its_held_out_loss(sayer, tmp_path):
    chats = [
        {
            "messages": [
                {"role": "user", "content": f"Greet guest {n}."},
                {"role": "assistant", "content": "Hello there."},
            ]
        }
        for n in TRAIN
    ]
    summary = stratagem.run(small_recipe(sayer, {"sft": SFT}, train=chats), tmp_path)
    sft, model = summary["stages"]["sft"], AutoModelForCausalLM.from_pretrained(sayer)
    tokenizer, losses = AutoTokenizer.from_pretrained(sayer), []
    for problem in dry_run(small_recipe(sayer, {"sft": SFT}, train=chats), None, {}).data.held_out:
        asked = tokenizer.encode(f"<turn>user\n{problem.question}<end>\n<turn>assistant\n")
        reply = tokenizer.encode("Hello there.<end>")
        labels = torch.tensor([[-100] * len(asked) + reply])
        losses.append(model(torch.tensor([asked + reply]), labels=labels).loss.item())
    start, trained = (sft["validation"][side]["loss"] for side in ("start", "trained"))
    assert (sft["kept"], sft["validation"]["measure"], len(losses)) == ("trained", "loss", 16)
    assert trained < start == pytest.approx(sum(losses) / 16, rel=1e-3)
    assert f"the loss was {start:.3g} at the start" in summary["outcome"]["validation"][0]


@pytest.mark.parametrize(("lr", "kept", "reward"), [(0.002, "trained", 1), (0, "start", 0)])
def test_rl_without_answers_is_judged_by_its_reward(sayer, tmp_path, lr, kept, reward):
    stage = RL | {"rewards": lambda problem, response: float("2" in response), "lr": lr}
    rows = stratagem.load_problems(asking(1, TRAIN), answer="none")
    rl = stratagem.run(small_recipe(sayer, {"rl": stage}, train=rows), tmp_path)["stages"]["rl"]
    found = rl["validation"]
    assert (rl["kept"], found["measure"]) == (kept, "reward")
    assert (found["start"]["reward"], found["trained"]["reward"]) == (0, reward)


def by_gold(solution_str, ground_truth):
    return float(f"{{{ground_truth}}}" in solution_str)


def by_column(completions, digit, **_):
    return [float(each in text) for text, each in zip(completions, digit, strict=True)]


@pytest.mark.parametrize("reward", [by_gold, by_column])
def test_a_reward_gets_the_gold_and_the_columns_in_validation_too(sayer, tmp_path, reward):
    recipe = small_recipe(
        sayer, {"rl": RL | {"rewards": reward}}, train=asking(2, TRAIN, digit="2")
    )
    found = stratagem.run(recipe, tmp_path)["stages"]["rl"]["validation"]
    assert (found["start"]["reward"], found["trained"]["reward"]) == (0, 1)


@pytest.mark.parametrize("tags", ["text", "tokens"])
def test_a_format_is_handed_on_and_the_last_model_is_held_against_the_given_one(
    sayer, tmp_path, tags
):
    """The plans lead to a 2, and a few to a 1, where the given model is right."""
    taught = [
        row | {"plan": "1. Add.", "execution": f"1. Add.\n\\boxed{{{row['answer']}}}"}
        for row in asking(2, range(200, 242)) + asking(1, range(242, 260))
    ]
    sft = {"kind": "sft", "tags": tags, "data": taught, "batch": 4, "steps": 90, "lr": 0.015}
    rl = RL | {"method": "plans", "steps": 1, "rollouts": 8, "lr": 0, "temperature": 1}
    recipe = define(sayer, 1, sft=sft, rl=rl, scorer={"kind": "scorer"}, after=EVAL)
    keys = {"prompt.max_tokens": 70, "stages.sft.validate_every": 90, "data.held_out": 10}
    summary = stratagem.run(recipe, tmp_path, keys)
    sft, rl, scorer, after = summary["stages"].values()
    assert (sft["kept"], sft["validation"]["measure"]) == ("trained", "well_formed")
    assert [sft["validation"][side]["well_formed"] for side in ("start", "trained")] == [0, 1]
    given = rl["validation"]["given"]
    assert (rl["kept"], given["start"]["accuracy"], given["trained"]["accuracy"]) == ("given", 1, 0)
    assert summary["outcome"]["validation"][-1].startswith("Against the given model: on 10 ")
    assert (summary["outcome"]["trained"], after["accuracy"]) == (False, 1)
    assert torch.equal(read_weights(tmp_path / "rl" / "model"), read_weights(sayer))
    assert len(AutoTokenizer.from_pretrained(tmp_path / "rl" / "model")) == 420
    found = stratagem.Solver(tmp_path).solve(QUESTION)
    assert (found["strategy"], found["response"]) == ("greedy", "\\boxed{1}")
    assert scorer["rollouts"] > 1


def test_too_little_data_is_validated_on_its_training_problems_and_says_so(sayer, tmp_path, caplog):
    recipe = small_recipe(sayer, {"rl": HARM}, train=asking(1, range(12)))
    summary = stratagem.run(recipe, tmp_path)
    assert "too few to hold any out" in caplog.text
    assert numbers(Journal(tmp_path / "rl" / "trajectories.jsonl")) == set(range(12))
    assert summary["stages"]["rl"]["kept"] == "start"
    assert "on 12 training problems (none were held out)" in summary["outcome"]["validation"][-1]


def test_a_kind_and_a_source_that_were_forgotten_are_named_everywhere(sayer, tmp_path, capsys):
    rows = asking(2, TEST, kind="new") + asking(1, TEST, "plums", kind="old")
    for name, own in (("mixed", rows), ("other", asking(1, TEST, "pears"))):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, own)))
    sources = [str(tmp_path / f"{name}.jsonl") for name in ("mixed", "other")]
    recipe = define(sayer, 2, before=EVAL, rl=RL, after=EVAL)
    said = stratagem.run(recipe, run := tmp_path / "run", {"data.eval": sources})["outcome"]
    changes = {kind: own["difference"] for kind, own in said["changes"][0]["kinds"].items()}
    assert changes == {"new": 1, "old": -1}
    assert said["fell"] == ["old (100% to 0%)", f"{sources[1]} (100% to 0%)"]
    sentence = f"It fell by more than the noise on {'; '.join(said['fell'])}."
    lines = printed(run, capsys).splitlines()
    assert said["findings"] == shown(run)["findings"] == lines[-1:] == [sentence]
    assert "old 12 100% 0% -100 beyond the noise" in [" ".join(line.split()) for line in lines]


@pytest.mark.parametrize(("share", "keys"), [(0.5, {}), (0, {"truncated_reward": 0})])
def test_a_right_rollout_that_reached_the_cap_keeps_a_share_of_its_reward(
    guesser, tmp_path, share, keys
):
    recipe = define(guesser, 1, rl=RL | LAST | keys | {"steps": 1, "rollouts": 8})
    stratagem.run(recipe, tmp_path, {"prompt.answer_cue": None, "prompt.answer_tokens": 4})
    [step] = Journal(tmp_path / "rl" / "metrics.jsonl")
    assert step["truncated"] == 1 > step["accuracy"] > 0
    assert step["reward"] == pytest.approx(share * step["accuracy"])


def test_a_rollout_that_ended_or_was_penalised_keeps_all_of_it(sayer, guesser, tmp_path):
    for model, value in ((sayer, 1), (guesser, -1)):
        stage = RL | LAST | {"steps": 1, "rewards": lambda problem, response, v=value: v}
        stratagem.run(define(model, 1, rl=stage), tmp_path / str(value))
        [step] = Journal(tmp_path / str(value) / "rl" / "metrics.jsonl")
        assert (step["reward"], step["truncated"]) == (value, value < 0)


def test_a_vllm_server_validates_both_models_and_then_serves_the_start(sayer, tmp_path):
    harm = RL | {"reward_weights": [-1], "steps": 2, "batch": 1, "lr": 0.004}
    recipe = define(sayer, 1, down=harm, after=EVAL | {"limit": 2})
    recipe["data"]["held_out"] = 4
    with Vllm(sayer) as server:
        keys = {"engine.sampler": "vllm", "engine.vllm.servers": server.url}
        down, after = stratagem.run(recipe, tmp_path, keys)["stages"].values()
    assert (down["kept"], after["accuracy"]) == ("start", 1)
    assert [down["validation"][side]["accuracy"] for side in ("start", "trained")] == [1, 0]


def test_two_ranks_choose_as_one_does(sayer, tmp_path):
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, asking(2, range(140)))))
    stages = {
        "up": RL,
        "down": HARM | {"lr": 0.004, "temperature": 2},
        "tie": RL | {"steps": 1, "lr": 0},
    }
    recipe = small_recipe(sayer, stages, train=str(file), held_out=67)
    (path := tmp_path / "recipe.toml").write_text(tomlkit.dumps(recipe))
    on_two_ranks("stratagem", "run", path, "--out", tmp_path / "two")
    one, two = stratagem.run(path, tmp_path / "one"), RunFolder(tmp_path / "two").summary()
    assert [each["kept"] for each in two["stages"].values()] == ["trained", "start", "start"]
    assert two["stages"]["tie"]["validation"]["trained"] == {"accuracy": 1, "problems": 64}
    assert two["outcome"] == one["outcome"]
    assert torch.equal(*(read_weights(tmp_path / "two" / name / "model") for name in ("up", "tie")))


def test_models_that_differ_on_no_watched_problem_answer_no_others(sayer, tmp_path):
    keys = {"data.validation": asking(9, range(300, 370)), "data.eval": None}
    recipe = define(sayer, 9, rl=RL | {"steps": 1})
    rl = stratagem.run(recipe, tmp_path, keys)["stages"]["rl"]
    assert (rl["kept"], rl["validation"]["trained"]["problems"]) == ("start", 64)
