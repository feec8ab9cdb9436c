import asyncio
import json

import pytest

import stratagem
from stratagem.evaluation.diagnosis import diagnose
from stratagem.methods.templaterl.actions import Action
from stratagem.methods.templaterl.library import Template
from stratagem.methods.templaterl.runner import TemplateRunner
from stratagem.methods.writer import Writer
from stratagem.verifiers import Grader
from tests.methods.templaterl.test_validated import model, problems, routes
from tests.reader import stratagem_command
from tests.stand_ins import ChatApi
from tests.support import Scripted, asking, tiny_prompter

ACTIONS = {name: Action(prompt=name, can_open=name != "B") for name in "ABC"}


def diagnosed(sampler, asked, templates=()):
    runner = TemplateRunner(Writer(sampler, sampler.prompter, 1.0), Grader(), ACTIONS, 0)
    return asyncio.run(diagnose(asked, runner, templates, 4, 64))


def test_it_finds_the_kinds_that_rl_cannot_learn_and_the_guidance_that_helps():
    gains = {"x": {"problems": 8, "guided": 1, "unguided": 0}}
    template = Template(actions=["A", "B"], pcc=1, gains=gains)
    found = diagnosed(model(routes), problems("x", "y", "easy"), [template])
    assert (found["pass_at_1"], found["pass_at_k"], found["flat_groups"]) == (1 / 3, 1 / 3, 1)
    assert [(g["name"], g["problems"], g["gain"]) for g in found["gains"]] == [
        *(("template A>B", 12, 1), ("action C", 36, 1 / 3), ("action A", 36, 0))
    ]
    little, hard, guidance = found["advice"]
    assert little.startswith("Plain RL has little to learn from: in 100%")
    assert hard.endswith("solved: x, y.")
    assert "the template A>B gains 100 points" in guidance


@pytest.mark.parametrize(
    ("step", "answers", "starts"),
    [
        (" hm", "7", ["The model already solves"]),
        (" hm", "78", ["Plain RL can help", "No action or template"]),
        (" hm" * 20, "78", ["Raise --max-tokens first: 100%", "Plain RL can help", "No action"]),
        (" hm", "8" * 40 + "7", ["Plain RL has little", "No action"]),
        (" hm" * 20, "8", ["No response was right, guided or not, and 0% gave no answer. 100%"]),
    ],
)
def test_the_advice_follows_the_figures(step, answers, starts):
    def reply(_, params):
        return f"{answers[params.seed % len(answers)]}}}$" if params.role == "answer" else step

    advice = diagnosed(Scripted(reply, tiny_prompter(max_tokens=9)), problems("x"))["advice"]
    assert [text[: len(start)] for text, start in zip(advice, starts, strict=True)] == starts


def test_the_command_reads_kinds_from_a_file_as_people_type_it(guesser, tmp_path, capsys):
    rows = [
        f"Ada has {n} apples.;{n % 2 * 50 + 1};{['Low', ' HIGH', 'low', 'high '][n % 4]}"
        for n in range(8)
    ]
    (file := tmp_path / "rows.csv").write_text("\n".join(["Question;Answer;Kind", *rows]))
    options = ["diagnose", "--model", guesser, "--data", str(file), "--max-tokens", "4"]
    stratagem_command(*options, "--json", "--set", "prompt.answer_tokens=4")
    kinds = json.loads(capsys.readouterr().out)["by_kind"]
    assert {kind: own["pass_at_k"] for kind, own in kinds.items()} == {"high": 0, "low": 1}


@pytest.mark.parametrize("refusal", ["I cannot help with that.", "I am sorry, but no. " * 9])
def test_a_model_that_refuses_is_shown_doing_so(refusal):
    sampler = Scripted(lambda *_: refusal, tiny_prompter(max_tokens=30, answer_cue=""))
    found = diagnosed(sampler, problems("x"))
    [advice] = found["advice"]
    assert advice.startswith("No response was right, guided or not, and 100% gave no answer.")
    assert [refusal.startswith(each["response"]) for each in found["wrong"]] == [True] * 3
    assert found["wrong"][0]["question"].startswith("Do x number")


def test_a_verifier_that_always_fails_is_named_as_the_cause():
    def broken(problem, response):
        return problem.columns["missing"]

    rows = [{"question": f"Do x number {n}.", "answer": 7} for n in range(4)]
    found = diagnosed(model(routes), stratagem.load_problems(rows, verifier=broken))
    [advice] = found["advice"]
    assert advice.startswith("The verifier failed on 100% of the responses: KeyError")


def test_a_kind_with_a_problem_or_two_gets_no_advice():
    asked = problems("easy") + problems("x", count=3) + problems("y", count=2)
    assert diagnosed(model(routes), asked)["advice"][1].endswith("solved: x.")


def test_the_command_draws_kinds_evenly_and_shows_wrong_responses(tmp_path, capsys):
    sizes = {"a": 60, "b": 10, "c": 5}
    rows = [row for k, size in sizes.items() for row in asking(1, range(size), k, kind=k)]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with ChatApi(lambda _: "I would rather not.") as api:
        options = ["diagnose", "--model", api.url, "--data", str(file), "--limit", "9"]
        stratagem_command(*options, "--samples", "2", "--json")
        kinds = json.loads(capsys.readouterr().out)["by_kind"]
        stratagem_command(*options[:-1], "2")
    assert {kind: own["problems"] for kind, own in kinds.items()} == dict.fromkeys(sizes, 3)
    assert "-> I would rather not." in capsys.readouterr().out
