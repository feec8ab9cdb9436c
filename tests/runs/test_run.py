import json
import logging
import shutil
import sys
from importlib.metadata import PackageNotFoundError

import pytest
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM

import stratagem
from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal
from stratagem.runs.run import dry_run

ONLY_RL = {f"stages.{name}": None for name in ("library", "before", "after")} | {
    "stages.rl.method": "plain",
    "stages.rl.steps": 2,
}


@pytest.fixture(scope="module")
def finished(recipe, finished_run, tmp_path_factory):
    out = shutil.copytree(finished_run, tmp_path_factory.mktemp("finished") / "run")
    return out, stratagem.run(recipe, out)


def test_a_run_searches_trains_and_gains_more_than_the_noise(finished):
    out, summary = finished
    before, after = summary["stages"]["before"], summary["stages"]["after"]
    assert summary == json.loads((out / "summary.json").read_text())
    assert before["ci95"][1] < after["ci95"][0] < after["accuracy"]
    assert 0 < after["tokens_per_problem"] <= 10
    assert summary["versions"]["torch"].startswith(torch.__version__.split("+")[0])
    assert stratagem.compare(out / "before", out)["benchmarks"][0]["significant"]
    assert AutoModelForCausalLM.from_pretrained(out / "rl" / "model").dtype == torch.float32


def test_seed_problems_are_kept_apart_from_training(finished):
    out, _ = finished
    searched, trained = (
        {record["problem"] for record in Journal(out / path)}
        for path in ("library/search.jsonl", "rl/trajectories.jsonl")
    )
    assert (len(searched), len(trained), len(searched | trained)) == (6, 14, 20)


def test_the_stored_recipe_repeats_the_run_exactly(finished, tmp_path):
    out, _ = finished
    stratagem.run(out / "recipe.toml", tmp_path)
    for name in ("library.toml", "rl/trajectories.jsonl", "rl/model/model.safetensors"):
        assert (tmp_path / name).read_bytes() == (out / name).read_bytes()


def test_the_same_call_again_does_only_what_is_missing(finished, recipe, tmp_path, monkeypatch):
    out = shutil.copytree(finished[0], tmp_path / "moved")
    monkeypatch.setattr("stratagem.stages.rl.RLLoop", None)
    added = {"stages.unguided.kind": "eval", "engine.max_rows": 7}
    summary = stratagem.run(recipe, out, added)
    assert summary["stages"].pop("unguided")["guided"] is False
    assert summary["stages"] == finished[1]["stages"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stages.rl.lr": 0.5}, r"stages.rl.lr was 0.01 and is now 0.5"),
        ({"seed": 3}, "seed was 0 and is now 3"),
        ({"stages.before": None}, "stages.before.kind was 'eval' and is now unset"),
    ],
)
def test_a_changed_recipe_is_refused_by_name_and_nothing_is_lost(finished, recipe, change, message):
    out, _ = finished
    stored = (out / "recipe.toml").read_text()
    with pytest.raises(StratagemError, match=message):
        stratagem.run(recipe, out, change)
    assert (out / "recipe.toml").read_text() == stored


def test_an_edit_to_the_runs_own_recipe_file_is_noticed(finished, tmp_path):
    out = shutil.copytree(finished[0], tmp_path / "copy")
    stored = out / "recipe.toml"
    stored.write_text(stored.read_text().replace("lr = 0.01", "lr = 0.5"))
    with pytest.raises(StratagemError, match=r"lr was 0\.01"):
        stratagem.run(stored, out)


def test_changed_data_is_refused(recipe, tmp_path):
    data = shutil.copy(recipe.with_name("train.jsonl"), tmp_path)
    overrides = ONLY_RL | {"data.train": data}
    stratagem.run(recipe, tmp_path / "run", overrides)
    (tmp_path / "train.jsonl").write_text('{"question": "Another?", "answer": 2}')
    with pytest.raises(StratagemError, match=r"problems of data\.train have changed"):
        stratagem.run(recipe, tmp_path / "run", overrides)


def test_a_stage_that_failed_can_be_mended_in_the_same_folder(recipe, tmp_path):
    impossible = [{"question": f"Ada has {n} pears.", "answer": 99} for n in range(12)]
    with pytest.raises(StratagemError, match="solved none"):
        stratagem.run(recipe, tmp_path, {"data.train": impossible})
    assert "after" in stratagem.run(recipe, tmp_path, {"stages.rl.steps": 1})["stages"]


def test_a_folder_of_other_files_is_left_alone(recipe, tmp_path):
    (tmp_path / "recipe.toml").write_text("mine")
    with pytest.raises(StratagemError, match="not a run folder"):
        stratagem.run(recipe, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_run_folder_brings_its_weights_prompt_format_and_library(finished, recipe):
    out, summary = finished
    [result] = stratagem.evaluate(
        out,
        recipe.with_name("test.jsonl"),
        strategy="templates",
        budget=1,
        samples=4,
        overrides={"engine.dtype": "float32", "engine.device": "cpu"},
    )
    assert result == summary["stages"]["after"]["results"][0]


def test_a_run_can_start_from_another_run(finished, recipe, tmp_path):
    out, earlier = finished
    overrides = {"model": str(out), "prompt": None, "stages.library": None, "stages.rl": None}
    summary = stratagem.run(recipe, tmp_path, overrides)
    assert summary["stages"]["before"]["results"] == earlier["stages"]["after"]["results"]


def test_an_edited_library_takes_the_place_of_the_search(finished, recipe, tmp_path):
    text = "# My note.\n" + (finished[0] / "library.toml").read_text().replace(
        't = "Add"', 't = "Sum"'
    )
    (tmp_path / "mine.toml").write_text(text)
    overrides = {"stages.library.file": str(tmp_path / "mine.toml"), "stages.rl.steps": 1}
    stratagem.run(recipe, tmp_path / "run", overrides)
    assert (tmp_path / "run" / "library.toml").read_text().startswith("# My note.\n")
    assert (tmp_path / "mine.toml").read_text() == text
    assert '"Sum"' in (tmp_path / "run" / "rl" / "trajectories.jsonl").read_text().replace(
        "\\n", ""
    )


def test_python_callers_pass_data_and_trl_style_rewards_as_they_are(recipe, tmp_path):
    def weighted(completions, worth, **_):
        return [w for _, w in zip(completions, worth, strict=True)]

    data = Dataset.from_dict({"question": ["Ada?", "Leo?"], "answer": [1, 2], "worth": [3.0, 10.0]})
    stratagem.run(recipe, tmp_path, ONLY_RL | {"data.train": data, "stages.rl.rewards": weighted})
    rewards = {r["rewards"]["weighted"] for r in Journal(tmp_path / "rl" / "trajectories.jsonl")}
    assert rewards == {3, 10}


def test_a_recipe_names_a_users_method_actions_and_reward(recipe, tmp_path, monkeypatch):
    (tmp_path / "my_parts.py").write_text(
        "import stratagem\n"
        "def actions(): return {'Ponder': {'prompt': 'Hm', 'max_tokens': 2}}\n"
        "def short(problem, response): return -len(response)\n"
        "class Twice(stratagem.Method):\n"
        "    async def rollout(self, problem, index, seed):\n"
        "        draft = await self.writer.step(self.writer.start(problem), seed, max_tokens=2)\n"
        "        again = await self.writer.step(draft, seed, prompt=' Again:')\n"
        "        return await self.writer.finish(again, seed)\n"
    )
    monkeypatch.chdir(tmp_path)
    overrides = {
        "stages.library.actions": "my_parts:actions",
        "stages.rl": {"kind": "rl", "steps": 1, "batch": 1, "method": "my_parts:Twice"},
        "stages.rl.rewards": ["answer", "my_parts:short"],
    }
    stratagem.run(recipe, "run", overrides)
    record = next(iter(Journal(tmp_path / "run" / "rl" / "trajectories.jsonl")))
    assert record["spans"][2]["text"] == " Again:"
    assert list(record["rewards"]) == ["answer", "short"]
    assert "[actions.Ponder]" in (tmp_path / "run" / "library.toml").read_text()


def test_unusable_rows_are_reported_with_their_numbers_before_any_training(
    recipe, tmp_path, caplog
):
    rows = [
        ("Ada has 1 apple.", "1"),
        ("Ada has 2 apples.", ""),
        ("Ada has 1 apple.", "1"),
        ("Ada has 20 apples.", "1"),
        ("Ada " * 600, "1"),
    ]
    lines = (json.dumps({"question": question, "answer": answer}) for question, answer in rows)
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    with caplog.at_level(logging.WARNING):
        plan = dry_run(recipe, None, ONLY_RL | {"data.train": tmp_path / "rows.jsonl"}).data
    assert [problem.question for problem in plan.train] == ["Ada has 1 apple."]
    for number, cause in enumerate(["no answer", "earlier row", "evaluation data", "too long"], 2):
        assert any(cause in line and f" {number}." in line for line in caplog.messages)


def test_running_out_of_memory_names_the_keys_that_help(recipe, tmp_path, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("stratagem.stages.loop.load_model", exhausted)
    with pytest.raises(StratagemError, match="micro_batch_tokens"):
        stratagem.run(recipe, tmp_path, ONLY_RL)


def test_more_steps_just_continue_and_later_stages_run_again(recipe, tmp_path):
    flat_rate = {"stages.rl.schedule": "constant", "stages.rl.warmup": 0}
    short = stratagem.run(recipe, tmp_path / "grown", flat_rate | {"stages.rl.steps": 2})
    first = list(Journal(tmp_path / "grown" / "rl" / "metrics.jsonl"))
    grown, whole = (
        stratagem.run(recipe, tmp_path / name, flat_rate | {"stages.rl.steps": 4})
        for name in ("grown", "whole")
    )
    assert list(Journal(tmp_path / "grown" / "rl" / "metrics.jsonl"))[:2] == first
    assert grown["stages"]["after"]["results"] == whole["stages"]["after"]["results"]
    assert grown["stages"]["before"] == short["stages"]["before"]
    assert json.loads((tmp_path / "grown" / "superseded.1" / "summary.json").read_text()) == short
    with pytest.raises(StratagemError, match="steps was 4 and is now 3"):
        stratagem.run(recipe, tmp_path / "grown", flat_rate | {"stages.rl.steps": 3})
    with pytest.raises(StratagemError, match="lr was"):
        more = {"stages.rl.steps": 5, "stages.rl.lr": 1}
        stratagem.run(recipe, tmp_path / "grown", flat_rate | more)


def test_without_vllm_a_dry_run_warns_and_a_run_stops(recipe, tmp_path, caplog, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    assert dry_run(recipe, None, {"engine.sampler": "vllm"}).data.train
    assert "needs the package vllm" in caplog.text
    with pytest.raises(StratagemError, match="needs the package vllm"):
        stratagem.run(recipe, tmp_path / "run", {"engine.sampler": "vllm"})


def test_a_stage_with_several_settings_is_headed_by_its_first(recipe, tmp_path):
    stage = {"kind": "eval", "strategy": ["self-consistency", "greedy"], "budget": [2, 3]}
    found = stratagem.run(recipe, tmp_path, {"stages": {"all": stage}})["stages"]["all"]
    first, *others = found["results"]
    assert [each["budget"] for each in others] == [3, 1]
    assert (found["problems"], found["tokens_per_problem"]) == (12, first["tokens_per_problem"])


def test_a_source_tree_that_is_not_installed_runs(recipe, tmp_path, monkeypatch):
    def missing(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr("stratagem.core.version.version", missing)
    assert stratagem.run(recipe, tmp_path, ONLY_RL)["versions"]["stratagem"] == "unknown"
