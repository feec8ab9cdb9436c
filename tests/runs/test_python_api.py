"""Runs, evaluations and libraries from Python objects."""

import asyncio
import json
import tomllib
from functools import partial

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import stratagem
from stratagem import StopRun, StratagemError
from stratagem.core.files import Journal
from stratagem.methods.plain import Plain
from stratagem.methods.templaterl.library_file import load_library
from stratagem.runs.overrides import parse_assignments
from stratagem.runs.resolve import resolve_recipe
from stratagem.trainer.losses import ppo_clip_loss
from tests.support import LAST

RL = {"kind": "rl", "method": "plain", "steps": 3, "batch": 2, "rollouts": 4, "lr": 0.01} | LAST
SHORT = {"prompt.instruction": "", "prompt.max_tokens": 6, "prompt.answer_tokens": 4}


@pytest.fixture(scope="module")
def document(recipe):
    stages = {"rl": RL, "after": {"kind": "eval", "samples": 2}}
    return tomllib.loads(recipe.read_text()) | {"stages": stages}


@pytest.fixture(scope="module")
def whole(document, tmp_path_factory):
    stratagem.run(document, out := tmp_path_factory.mktemp("whole"))
    return out


@pytest.fixture
def loaded(guesser):
    model = AutoModelForCausalLM.from_pretrained(guesser).train()
    return {"model": model, "tokenizer": AutoTokenizer.from_pretrained(guesser)}


def weights(run):
    return (run / "rl" / "model" / "model.safetensors").read_bytes()


def at_step(number, error):
    def callback(metrics):
        if metrics["step"] == number:
            raise error

    return callback


def test_a_loaded_model_trains_as_its_folder_does_and_is_left_alone(
    document, whole, loaded, tmp_path
):
    async def in_a_notebook():
        return stratagem.run(document, tmp_path, **loaded)

    before = {name: p.clone() for name, p in loaded["model"].named_parameters()}
    summary = asyncio.run(in_a_notebook())
    assert weights(tmp_path) == weights(whole)
    assert all(torch.equal(p, before[name]) for name, p in loaded["model"].named_parameters())
    assert stratagem.run(document, tmp_path, **loaded) == summary
    assert stratagem.run(tmp_path / "recipe.toml", tmp_path) == summary
    with torch.no_grad():
        loaded["model"].lm_head.weight += 1
    with pytest.raises(StratagemError, match="began with other weights"):
        stratagem.run(document, tmp_path, **loaded)


def test_a_run_of_a_loaded_model_exports_its_adapter(document, loaded, tmp_path):
    stratagem.run(document, tmp_path / "run", {"stages.rl.lora.rank": 2}, **loaded)
    target = stratagem.export(str(tmp_path / "run"), str(tmp_path / "out"), adapter=True)
    base = json.loads((target / "adapter_config.json").read_text())["base_model_name_or_path"]
    assert base == str(tmp_path / "run" / "base.model")
    assert "base_model:" not in (target / "README.md").read_text()


def test_a_solver_follows_the_weights_of_a_loaded_model(document, guesser, loaded):
    options = {"overrides": SHORT | {"engine.dtype": "float32"}}
    solver, question = stratagem.Solver(**loaded, **options), "Ada has 3 apples."
    first = solver.solve(question)
    assert first == stratagem.Solver(guesser, **options).solve(question)
    assert (loaded["model"].training, loaded["model"].config._attn_implementation) == (True, "sdpa")
    with torch.no_grad():
        loaded["model"].lm_head.weight.neg_()
    assert first != solver.solve(question) == stratagem.Solver(**loaded, **options).solve(question)
    assert (
        stratagem.evaluate(data=document["data"]["eval"], **loaded, **options)[0]["problems"] == 12
    )


def test_what_is_not_a_usable_model_is_named(document, loaded, guesser, tmp_path):
    for given, cause in [
        ({"model": loaded["model"]}, "needs its tokenizer"),
        (loaded | {"model": loaded["model"].model}, "A LlamaModel is not a model"),
        (loaded | {"model": guesser}, "brings its tokenizer"),
        ({"callbacks": print}, "list of functions"),
    ]:
        with pytest.raises(StratagemError, match=cause):
            stratagem.run(document, tmp_path / "run", **given)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(StratagemError, match="not a run folder"):
        stratagem.run(document, tmp_path, **loaded)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_callback_stops_a_run_which_resumes_exactly(document, whole, tmp_path):
    seen = []
    summary = stratagem.run(document, tmp_path, callbacks=[at_step(1, StopRun), seen.append])
    assert (summary["stages"], (tmp_path / "report.html").exists()) == ({}, True)
    with pytest.raises(ZeroDivisionError):
        stratagem.run(document, tmp_path, callbacks=[seen.append, at_step(2, ZeroDivisionError)])
    stratagem.run(document, tmp_path, callbacks=[seen.append])
    assert seen == [{"stage": "rl"} | step for step in Journal(tmp_path / "rl" / "metrics.jsonl")]
    assert weights(tmp_path) == weights(whole)


def test_a_callback_ends_a_stage_early_and_the_rest_runs(document, tmp_path):
    done = stratagem.run(document, tmp_path, callbacks=[at_step(2, StopRun(finish_stage=True))])
    assert (done["stages"]["rl"]["steps"], done["stages"]["after"]["problems"]) == (2, 12)


class Tagged(Plain):
    def __init__(self, writer, tag):
        super().__init__(writer)
        self.tag = tag

    def metrics(self):
        return {"tag": self.tag}


def test_a_method_and_a_loss_can_be_objects(document, whole, tmp_path):
    def same(inputs):
        return ppo_clip_loss(inputs, 0.2, 0.2)[0], {"two": torch.full_like(inputs.logprobs, 2)}

    changes, seen = {"stages.rl.method": partial(Tagged, tag=7), "stages.rl.loss": same}, []
    stratagem.run(document, tmp_path, changes, callbacks=[seen.append])
    assert (seen[0]["method"], seen[0]["loss_metrics"]) == ({"tag": 7}, {"two": 2})
    expected = next(iter(Journal(whole / "rl" / "metrics.jsonl")))
    assert seen[0]["grad_norm"] == pytest.approx(expected["grad_norm"], rel=1e-4)


def test_a_loss_of_ones_own_also_sees_groups_without_advantage(document, tmp_path):
    changes = {"stages.rl.loss": lambda inputs: -inputs.logprobs, "stages.after": None}
    changes["stages.rl.rewards"], seen = lambda problem, response: 1, []
    stratagem.run(document, tmp_path, changes, callbacks=[seen.append])
    assert seen[0]["no_signal"] == 1 and seen[0]["grad_norm"] > 0


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("loss", lambda inputs: -inputs.logprobs.mean(), "one value for each token"),
        ("loss", lambda inputs: inputs.advantages, "computed from inputs.logprobs"),
        ("loss", "ppo", "module:name"),
        ("method", Plain(None), "not an instance"),
        ("method", dict, "subclass of stratagem.Method"),
    ],
)
def test_a_wrong_method_or_loss_is_named(document, tmp_path, key, value, cause):
    with pytest.raises(StratagemError, match=cause):
        stratagem.run(document, tmp_path, {f"stages.rl.{key}": value})


def test_a_library_is_built_from_action_objects(document, loaded, tmp_path):
    actions = {"add": stratagem.Action(prompt="Add", max_tokens=3)}
    keys = SHORT | {"actions": actions, "iterations": 2, "votes": 3, "pcc": "lexical"}
    data, out = document["data"]["train"], str(tmp_path / "mine.toml")
    library = load_library(
        stratagem.build_library(data=data, out=out, limit=6, overrides=keys, **loaded)
    )
    assert (library.actions, library.search.seeds) == (actions, 6)


def test_default_means_the_same_as_in_set(recipe):
    texts = {"prompt.max_tokens": "default", "prompt.system": '"default"'}
    for overrides in (texts, parse_assignments(f"{key}={text}" for key, text in texts.items())):
        prompt = resolve_recipe(recipe, overrides)[0].prompt
        assert (prompt.max_tokens, prompt.system) == (1500, "default")


def test_rollouts_and_samples_are_read_as_objects(whole, tmp_path):
    rollouts, samples = list(stratagem.read_rollouts(whole)), stratagem.read_samples(whole)
    assert [each.step for each in rollouts] == [step for step in (1, 2, 3) for _ in range(8)]
    assert all(each.rewards == {"answer": each.correct} for each in rollouts)
    assert all(each.answer in each.response for each in (*rollouts, *samples) if each.correct)
    result = json.loads((whole / "summary.json").read_text())["stages"]["after"]
    assert sum(each.correct for each in samples) / 24 == pytest.approx(result["accuracy"])
    assert (stratagem.read_samples(whole / "after"), samples[0].gold) == (samples, "1")
    for read in (stratagem.read_samples, stratagem.read_rollouts):
        with pytest.raises(StratagemError, match="holds no"):
            read(tmp_path)
