"""The small inputs in cases/inputs, each through the command that a user would give it to."""

import json
import shutil
import sys
from datetime import date

import pytest

from stratagem.core.files import Journal
from stratagem.engines.embedded.engine import EmbeddedEngine
from tests.reader import stratagem_command
from tests.stand_ins import ChatApi
from tests.support import Scripted


@pytest.fixture
def run(shared, monkeypatch, capsys):
    """Runs a command in the folder of the inputs, and gives the JSON lines that it printed."""
    monkeypatch.chdir(shared / "cases" / "inputs")
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(*arguments):
        stratagem_command(*map(str, arguments))
        lines = capsys.readouterr().out.splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    return run


@pytest.fixture
def asked(run):
    """Evaluates an endpoint that has one reply, and gives the result and the requests."""

    def asked(data, reply, *options):
        with ChatApi(lambda _: reply) as api:
            [result] = run("eval", "--model", api.url, "--data", data, "--json", *options)
        return result, [body["messages"] for _, body in api.requests if body]

    return asked


@pytest.fixture
def local(run, guesser, tmp_path, monkeypatch):
    """The same for a model folder with some chat template. It gives each rollout's prompt."""

    def local(template, data, reply=r"\boxed{7}", out="out"):
        folder, prompts = shutil.copytree(guesser, tmp_path / "model", dirs_exist_ok=True), []
        if template:
            shutil.copy(template, folder / "chat_template.jinja")
        scripted = Scripted(lambda context, _: prompts.append(context[0].text) or reply)
        monkeypatch.setattr(EmbeddedEngine, "sample", staticmethod(scripted.sample))
        options = ["--out", tmp_path / out, "--set", 'prompt.answer_cue=""', "--max-tokens", 99]
        [result] = run("eval", "--model", folder, "--data", data, "--json", *options)
        return result, prompts

    return local


def sums(folder, count=1, total=7):
    rows = ({"question": f"What is {n} + {total - n}?", "answer": total} for n in range(count))
    (folder / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / "sums.jsonl"


@pytest.mark.parametrize(
    ("file", "reply", "problems", "right"),
    [
        ("list_gold.jsonl", r"\boxed{[2, 5, 9]}", 2, 1),
        ("list_gold.jsonl", r"\boxed{9, 5, 2}", 2, 0),
        ("puzzle_target.parquet", "<answer>3 * 5 + 7</answer>", 2, 1),
        ("puzzle_target.parquet", "<answer>22</answer>", 2, 0),
        ("options_in_question.jsonl", r"\boxed{neon}", 1, 1),
        ("options_in_question.jsonl", r"\boxed{B}", 1, 1),
        ("options_in_question.jsonl", r"\boxed{(B) iron}", 1, 0),
        ("placeholder_gold.jsonl", r"\boxed{proof}", 1, 0),
        ("brace_gold.jsonl", "<answer>] }</answer>", 3, 1),
        ("alias_gold.jsonl", r"\boxed{quicksilver}", 1, 1),
    ],
)
def test_a_reply_is_right_for_its_own_problem_alone(asked, file, reply, problems, right):
    result, _ = asked(file, reply)
    assert (result["problems"], result["accuracy"]) == (problems, pytest.approx(right / problems))


def test_the_cue_has_the_form_that_the_prompt_shows(asked):
    _, (_, cued) = asked("hashes_placeholder.jsonl", "Let me see.")
    assert "####" in cued[-1]["content"] and "<answer>" not in cued[-1]["content"]


def test_a_prefill_is_no_solution_and_reaches_the_model(run, asked):
    assert run("data", "prefill.jsonl", "--json")[0]["solution"] is None
    result, requests = asked("prefill.jsonl", r"Easy.</think> \boxed{5}")
    assert "I will go one step at a time." in requests[0][-1]["content"]
    assert result["accuracy"] == 1


def test_a_reply_in_chunks_is_read(asked, shared, tmp_path):
    body = json.loads((shared / "cases/inputs/reply_in_chunks.json").read_text())
    result, _ = asked(sums(tmp_path, total=5), (200, body), "--out", tmp_path / "out")
    assert result["accuracy"] == 1
    assert any("Two and three." in file.read_text() for file in tmp_path.glob("out/**/*.jsonl"))


@pytest.mark.parametrize(
    ("command", "file", "key", "values"),
    [
        ("data", "empty_answer_column.jsonl", "answer", ["B", "A"]),
        ("data", "unspaced_headerless.tsv", "answer", ["8", "7"]),
        ("grade", "bare_box_word.jsonl", "verdict", [True]),
        ("grade", "foreign_answer_line.jsonl", "verdict", [True, True]),
    ],
)
def test_files_are_read_and_graded_without_options(run, command, file, key, values):
    assert [line[key] for line in run(command, file, "--json")] == values


def test_a_thought_that_the_template_opens_has_to_close(local, tmp_path):
    thought = r"Perhaps \boxed{7}. Let me go through it once more."
    assert local("open_thought.jinja", sums(tmp_path), thought)[0]["no_answer"] == 1
    closed = thought + r"</think>\boxed{7}"
    assert local("open_thought.jinja", sums(tmp_path), closed, "closed")[0]["accuracy"] == 1


def test_a_template_that_wants_parts_gets_the_question(local, tmp_path):
    assert "What is 0 + 7?" in local("parts_template.jinja", sums(tmp_path))[1][0]


def test_a_templated_prompt_is_not_wrapped_again(local):
    _, [prompt] = local(None, "templated_prompt.jsonl")
    assert prompt.count("<turn>user") == 1 and prompt.endswith("{}.<end>\n<turn>assistant\n")


def test_a_resumed_evaluation_keeps_its_date(local, tmp_path, monkeypatch):
    for day in (1, 2):
        today = type("Date", (date,), {"today": lambda day=day: date(2020, 3, day)})
        monkeypatch.setattr("stratagem.core.dates.date", today)
        _, [prompt] = local("dated_template.jinja", sums(tmp_path, day))
        assert "Today is 01 Mar 2020." in prompt


def test_a_reward_gets_the_response_and_the_gold_by_name(run, recipe, taught_run, tmp_path):
    changes = [f"stages.{stage}=default" for stage in ("library", "before", "after")]
    changes += [f"model={taught_run}", "prompt=default", "stages.rl.method=plain"]
    changes += ["stages.rl.steps=1", "stages.rl.rewards=reward_names:compute_score"]
    run("run", recipe, "--out", tmp_path, *(f"--set={each}" for each in changes))
    [step] = Journal(tmp_path / "rl" / "metrics.jsonl")
    assert 0 < step["reward"] < 1
