"""The files in examples/ run as they are, with tiny models in place of those that they name."""

import csv
import re
import sys
from collections import Counter
from pathlib import Path

import pytest

import stratagem
from stratagem.core.files import Journal
from tests.support import asking, save_sayer

EXAMPLES = Path(__file__).parents[1] / "examples"
PRINTS = {
    "notebook_run": r"step 6: reward .*accuracy \d+%.*most rewarded rollout.*Answered",
    "own_method": r"(\{'checked_accuracy': [\d.]+\}\n){3}",
    "own_loss": r"(\{'negative_tokens': [\d.]+\}\n){3}",
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.fixture
def execute(monkeypatch):
    """Runs an example, with the overrides that `change` gives for its recipe."""
    run = stratagem.run

    def execute(name, change):
        def changed(recipe, out):
            return run(recipe, out, change(recipe))

        monkeypatch.setattr(stratagem, "run", changed, raising=False)
        file, names = EXAMPLES / f"{name}.py", {"__name__": "__main__"}
        exec(compile(file.read_text("utf-8"), file, "exec"), names)
        return names

    return execute


def test_every_example_is_short_and_uses_only_public_names():
    for file in EXAMPLES.glob("*.py"):
        text = file.read_text("utf-8")
        assert len(text.splitlines()) <= 60
        assert set(re.findall(r"stratagem\.(\w+)", text)) <= set(stratagem.__all__)


@pytest.mark.parametrize("name", PRINTS)
def test_an_example_runs(name, guesser, capsys):
    text = (EXAMPLES / f"{name}.py").read_text("utf-8")
    text, replaced = re.subn(r'"(HuggingFaceTB|ibm-granite)/[\w.-]+"', repr(guesser), text)
    assert replaced == 1
    fewer = text.replace("difficulty=1", "difficulty=1,count=12").replace(
        '"rollouts": 8', '"rollouts": 2'
    )
    exec(compile(fewer, name, "exec"), {"__name__": "__main__"})
    assert re.search(PRINTS[name], capsys.readouterr().out, re.DOTALL)


def test_distillation_teaches_the_teachers_right_replies(execute, guesser, sayer, capsys):
    """The teacher boxes a 1 or a 2, and the student cannot write a box."""
    keys = {"model": guesser, "stages.teacher.teacher": sayer, "stages.sft.lr": 0.02}
    keys |= {"data.train": asking(2, range(48)), "data.eval": asking(2, range(100, 108))}
    keys |= {"prompt": {"instruction": "", "answer_cue": "", "max_tokens": 8}}
    keys |= {"stages.sft.epochs": 12, "stages.sft.validate_every": 99}
    stages = execute("distillation", lambda _: keys)["summary"]["stages"]
    taught = [row["solution"] for row in Journal(Path("runs/distilled/teacher/examples.jsonl"))]
    assert taught == ["\\boxed{2}"] * stages["sft"]["taught"]
    assert 8 < len(taught) == stages["teacher"]["solved"] <= 32
    assert (stages["before"]["accuracy"], stages["after"]["accuracy"]) == (0, 1)
    assert "The run hands back the model of 'sft'" in capsys.readouterr().out


def test_the_own_stage_finds_the_wrong_gold_and_is_not_repeated(execute, sayer, capsys):
    keys = {"model": sayer, "prompt.instruction": "", "stages.golds.samples": 64}
    keys["data.train"] = asking(1, range(2)) + asking(7, [5])
    execute("own_stage", lambda _: keys)
    with (file := Path("runs/golds/golds/suspects.csv")).open(newline="") as lines:
        assert list(csv.reader(lines))[1:] == [["Ada has 5 apples.", "7", "1"]]
    file.unlink()
    execute("own_stage", lambda _: keys)
    assert (capsys.readouterr().out.count("Suspect golds: 1."), file.exists()) == (2, False)


def test_the_sql_example_learns_the_query_that_returns_the_right_rows(execute, capsys):
    """The tiny model mostly selects a wrong number. It gets the problems that have one answer."""

    def shorten(recipe):
        def select(number):
            return f"```sql\nSELECT {number};"

        counts = [p for p in recipe["data"]["train"] if "COUNT" in p.columns["sql"]]
        verify = counts[0].verifier.function
        right = {p.id: next(n for n in range(99) if verify(p, select(n))) for p in counts}
        [(number, _)] = Counter(n for n in right.values() if n < 10).most_common(1)
        alike = [problem for problem in counts if right[problem.id] == number]
        save_sayer("model", [select(0)] * 3 + [select(number)] * 2, [p.question for p in alike])
        keys = {"model": "model", "data.train": alike[4:], "data.eval": alike[:4]}
        keys |= {"stages.library.seeds": 8, "stages.rl.steps": 3, "stages.rl.lr": 0.004}
        return keys | {"prompt.max_tokens": 20}

    names = execute("text_to_sql", shorten)
    assert names["stages"]["library"]["solved"] > 0
    assert "accuracy 0% before 100% after" in capsys.readouterr().out
    problem = names["problems"][0]
    assert names["same_rows"](problem, f"```sql\n{problem.columns['sql']};\n```")
    assert not names["same_rows"](problem, problem.columns["sql"].replace(">", "<"))
