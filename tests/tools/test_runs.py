"""Tools wherever a model answers, with a tiny model that has learned to call one."""

import json
import runpy
import sqlite3
from functools import partial

import pytest

import stratagem
from stratagem import StopRun, StratagemError
from stratagem.core.files import Journal
from tests.launch import on_two_ranks
from tests.runs.test_survival import outcome
from tests.serve.test_serve import serving
from tests.stand_ins import Vllm
from tests.support import LAST, asking
from tests.test_examples import EXAMPLES
from tests.tools.conftest import count, recipe_for, worked_chat

TOOLS = "tests.tools.conftest:count"
SCHEMAS = [{"type": "function", "function": {"name": "count"}}]
RL = {"kind": "rl", "method": "plain", "steps": 2, "batch": 2, "rollouts": 4, "lr": 1e-4} | LAST


def problems(span, answer=7, tools=count):
    return stratagem.load_problems(asking(answer, span), tools=tools)


def count_three(what: str) -> int:
    """Count.

    Args:
        what: Its name.
    """
    return 3


count_three.__name__ = "count"


def test_the_answer_comes_from_the_tool_in_evaluation_votes_and_solve(caller, tmp_path):
    for answer, tool in ((7, count), (3, count_three)):
        [result] = stratagem.evaluate(caller, problems(range(3), answer, tool))
        assert result["accuracy"] == 1
    solver = stratagem.Solver(caller, overrides={"tools": TOOLS, "temperature": 0.1})
    solved = solver.solve("Ada has 5 apples.", strategy="self-consistency", budget=3)
    assert (solved["votes"], solved["turns"][1]["content"]) == ({"7": 3}, "7")
    for _ in range(2):
        assert solver.evaluate(asking(7, range(2)), out=tmp_path)[0]["accuracy"] == 1


@pytest.mark.parametrize("keys", [{}, {"staleness": 1, "loss": "gspo", "mini_batch": 1}])
def test_rl_scores_episodes_as_they_were_sampled_and_resumes_exactly(caller, tmp_path, keys):
    def stop(metrics):
        raise StopRun

    rl = RL | keys | {"rewards": ["answer", "length"], "length_valid": 0, "temperature": 1.55}
    recipe = recipe_for(caller, {"rl": rl, "after": {"kind": "eval"}}, train=problems(range(4)))
    recipe["data"]["eval"] = problems((50, 51))
    stratagem.run(recipe, tmp_path / "whole")
    stratagem.run(recipe, tmp_path / "stopped", callbacks=[stop])
    stratagem.run(recipe, tmp_path / "stopped")
    assert outcome(tmp_path / "stopped")[:2] == outcome(tmp_path / "whole")[:2]
    first, _ = Journal(tmp_path / "whole/rl/metrics.jsonl")
    assert (first["logprob_gap"] < 1e-4, first["grad_norm"] > 0) == (True, True)
    assert '"role":"observation","sampled":false,"text":"7"' in (
        tmp_path / "whole/report.html"
    ).read_text("utf-8")


def test_episodes_run_on_two_ranks_and_on_vllm(caller, tmp_path):
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, asking(7, range(3)))))
    source = f"{file}::tools={TOOLS}"
    printed = on_two_ranks("stratagem", "eval", "--model", caller, "--data", source, "--json")
    assert json.loads(printed.stdout)["accuracy"] == 1
    with Vllm(f"{caller}/sft/model") as server:
        keys = {"engine.sampler": "vllm", "engine.vllm.servers": server.url}
        assert stratagem.evaluate(caller, source, overrides=keys)[0]["accuracy"] == 1


def test_teach_shows_worked_calls_and_trains_on_episodes(caller, tmp_path):
    keys = {"stages.race.guides": ["examples", "none"], "stages.race.problems": 6}
    keys |= {"stages.rounds.steps": 2, "stages.rounds.batch": 4, "stages.rounds.anchors": 0}
    keys |= {"prompt.max_tokens": 100, "stages.race.shown": 1, "stages.rounds.keep": "last"}
    given = {"examples": [worked_chat(200, "apples", 7)], "test": problems((90, 91))}
    summary = stratagem.teach(caller, problems(range(14)), tmp_path, overrides=keys, **given)
    raced = [r for heat in Journal(tmp_path / "race/heats.jsonl") for r in heat["rollouts"]]
    guided = next(each for each in raced if each["guide"] == "examples")
    assert '"apples"}}\n</tool_call><end>\n<turn>tool\n7<end>' in guided["spans"][0]["text"]
    assert all(step["lessons"] for step in Journal(tmp_path / "rounds/metrics.jsonl"))
    assert summary["stages"]["after"]["accuracy"] == 1


def test_tools_that_are_only_described_are_not_evaluated_on(caller):
    with pytest.raises(StratagemError, match="nothing runs them"):
        stratagem.evaluate(caller, [worked_chat(1, "apples", 7)])


def test_a_search_is_refused_as_it_would_call_no_tool(caller):
    with pytest.raises(StratagemError, match="calls no tools"):
        stratagem.build_library(caller, problems(range(4)), "unused.toml")


@pytest.fixture(scope="module")
def client(caller):
    with serving(caller, key=None) as client:
        yield client


def test_the_openai_client_drives_a_call_and_its_result(client):
    chat = [{"role": "user", "content": "Ada has 5 apples."}]
    [first] = client.chat.completions.create(model="m", messages=chat, tools=SCHEMAS).choices
    [call] = first.message.tool_calls
    assert (first.finish_reason, first.message.content) == ("tool_calls", None)
    assert (call.function.name, json.loads(call.function.arguments)) == (
        "count",
        {"what": "apples"},
    )
    chat += [first.message, {"role": "tool", "tool_call_id": call.id, "content": "3"}]
    [last] = client.chat.completions.create(model="m", messages=chat, tools=SCHEMAS).choices
    assert (last.finish_reason, last.message.content) == ("stop", "\\boxed{3}")

    with client.chat.completions.stream(model="m", messages=chat[:1], tools=SCHEMAS) as stream:
        [streamed] = stream.get_final_completion().choices
    assert streamed.message.tool_calls[0].function.arguments == call.function.arguments
    assert not streamed.message.content


def test_the_sql_client_answers_each_call_until_the_model_replies(client, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    ask = runpy.run_path(str(EXAMPLES / "sql_client.py"))["ask"]
    monkeypatch.setitem(ask.__globals__, "query", count)
    chat = ask("Ada has 5 apples.", str(client.base_url))
    assert [turn["content"] for turn in chat[2:]] == ["7", "\\boxed{7}"]


def test_an_endpoint_plays_an_episode(client):
    [result] = stratagem.evaluate(
        f"{client.base_url}::model=m", problems(range(2)), overrides={"prompt.instruction": ""}
    )
    assert result["accuracy"] == 1


def test_the_sql_example_runs_and_its_tool_only_reads(caller, tmp_path, monkeypatch, capsys):
    less = {"data.held_out_test": 2, "data.held_out": 2, "prompt.max_tokens": 70}
    less |= {"stages.race.guides": ["none"], "stages.rounds.anchors": 0}
    less |= {"stages.rounds.steps": 1, "stages.rounds.batch": 2}
    teach = partial(stratagem.teach, caller, overrides=less)
    monkeypatch.setattr(stratagem, "teach", lambda _, *a, **k: teach(*a, **k), raising=False)
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(EXAMPLES / "sql_agent.py"), run_name="__main__")
    assert "after: " in capsys.readouterr().out
    assert "<turn>tools\nquery" in (
        tmp_path / "runs/agent/after/samples.jsonl"
    ).read_text().replace("\\n", "\n")
    with pytest.raises(sqlite3.DatabaseError, match="not authorized"):
        names["query"]("DELETE FROM staff")
