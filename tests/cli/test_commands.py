import json
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version

import pytest

from stratagem.cli.main import main
from stratagem.evaluation.folder import read_results
from tests.launch import Process


@pytest.fixture
def command(monkeypatch, capsys, caplog):
    """The command in this process, which has torch loaded already: (exit code, out, err)."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["stratagem", *map(str, arguments)])
        with pytest.raises(SystemExit) as leaving:
            main()
        return leaving.value.code, *capsys.readouterr()

    return run


def test_help_imports_nothing_heavy():
    code = (
        "import sys, stratagem.cli.main; print(*{'torch', 'pydantic', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


def test_a_killed_run_resumes_and_prints_its_outcome(recipe, tmp_path, command):
    arguments = ["run", recipe, "--out", tmp_path, "--set", "stages.rl.checkpoint_every=1"]
    arguments += ["--set", "stages.rl.steps=16", "--set", "stages.rl.batch=2"]
    with Process("stratagem", *arguments) as process:
        process.wait_until(lambda: any(tmp_path.glob("rl/checkpoints/step-*")))
    code, out, err = command(*arguments)
    assert code == 0
    assert "Resuming rl after step" in err
    lines = (tmp_path / "rl" / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == list(range(1, 17))
    for expected in (
        "before",
        "after",
        "95% interval",
        "Add",
        "B is better",
        f"{tmp_path}/rl/model",
    ):
        assert expected in out


def test_a_run_prints_a_row_for_each_source_and_setting(recipe, tmp_path, command):
    sources = [str(recipe.with_name(f"{split}.jsonl")) for split in ("test", "train")]
    keys = [f"stages.{name}=default" for name in ("library", "before", "rl")]
    keys += [f"data.eval={json.dumps(sources)}", "stages.after.budget=[1, 2]"]
    keys += ["data.train=default", "stages.after.strategy=self-consistency"]
    code, out, _ = command("run", recipe, "--out", tmp_path, *(f"--set={key}" for key in keys))
    rows = [line.split() for line in out.splitlines() if line.startswith("after")]
    assert (code, [(row[2], row[4]) for row in rows]) == (
        0,
        [("x1", "12"), ("x2", "12"), ("x1", "20"), ("x2", "20")],
    )
    assert all(f"On {source}:" in out for source in sources)


def test_a_table_of_kinds_tells_the_settings_of_one_stage_apart(recipe, tmp_path, command):
    keys = [f"stages.{name}=default" for name in ("library", "rl")]
    keys += ["data.eval=shortcuts::split=test,count=4,kinds=squares+quotient", "data.train=default"]
    keys += ['stages.after.strategy=["greedy", "self-consistency"]', "stages.after.budget=2"]
    _, out, _ = command("run", recipe, "--out", tmp_path, *(f"--set={key}" for key in keys))
    header = next(" ".join(line.split()) for line in out.splitlines() if line.startswith("kind "))
    assert header == "kind before after, greedy after, self-consistency@2"


def test_a_dry_run_needs_no_weights_and_writes_nothing(recipe, guesser, tmp_path, command):
    model = shutil.copytree(
        guesser, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors")
    )
    code, out, _ = command(
        "run", recipe, "--out", tmp_path / "run", "--dry-run", f"--set=model={model}"
    )
    assert code == 0
    assert tomllib.loads(out)["stages"]["rl"]["steps"] == 8
    assert not (tmp_path / "run").exists()


def test_recipes_are_listed_and_printed_ready_to_copy(command):
    assert "demo" in command("recipes")[1]
    assert list(tomllib.loads(command("recipes", "demo")[1])["stages"])[1::2] == ["before", "after"]


def test_the_keys_of_a_stage_are_explained_with_its_own_defaults(command):
    rows = {
        line.split()[0]: line for line in command("recipes", "--keys", "rounds")[1].splitlines()
    }
    assert rows["lora.rank"].split()[1] == "16"
    assert rows["lr"].split()[1:4] == ["0.0003", "AdamW's", "peak"]
    assert "engine.vllm.servers" in command("recipes", "--keys", "recipe")[1]
    assert "DC" in command("recipes", "--keys", "library")[1]


def test_library_eval_and_compare_work_together(recipe, guesser, tmp_path, command):
    library, test = tmp_path / "mine.toml", recipe.with_name("test.jsonl")
    common = [
        "--model",
        guesser,
        "--max-tokens",
        4,
        "--limit",
        6,
        "--set",
        "prompt.answer_tokens=4",
    ]
    build = [
        "library",
        "build",
        *common,
        "--data",
        recipe.with_name("train.jsonl"),
        "--out",
        library,
    ]
    code, out, err = command(*build, "--set", "iterations=2")
    assert (code, "of 6 problems" in out, "no count of conditions" in err) == (0, True, True)
    assert "is valid" in command("library", "check", library)[1]
    assert "CoT" in command("library", "show", library)[1]
    assert "may hold your edits" in command(*build)[2]

    evaluate = ["eval", *common, "--data", test]
    strategies = ["--strategy", "greedy,templates", "--budget", "2,3", "--library", library]
    _, out, _ = command(*evaluate, *strategies, "--json", "--out", tmp_path / "a")
    rows = [json.loads(line) for line in out.splitlines()]
    assert [(row["data"], row["strategy"], row["budget"], row["problems"]) for row in rows] == [
        (str(test), "greedy", 1, 6),
        (str(test), "templates", 2, 6),
        (str(test), "templates", 3, 6),
    ]
    assert all(row["ci95"][0] <= row["accuracy"] <= row["ci95"][1] for row in rows)
    assert rows[0]["tokens_per_problem"] < rows[1]["tokens_per_problem"]
    assert "pass@2" in command(*evaluate, "--samples", 2, "--out", tmp_path / "b")[1]
    command(*evaluate, "--samples", 2, "--set", "seed=1", "--out", tmp_path / "c")
    scores = [read_results(tmp_path / name)[0]["scores"] for name in "bc"]
    assert scores[0] != scores[1]
    assert "within the noise" in command("compare", tmp_path / "b", tmp_path / "c")[1]
    assert (
        len(
            json.loads(command("compare", tmp_path / "b", tmp_path / "a", "--json")[1])[
                "benchmarks"
            ]
        )
        == 3
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "dmeo", "--out", "run"], "Did you mean 'demo'"),
        (["run", "demo"], "Add --out"),
        (["run", "demo", "--out", "run", "--set", "sed=1"], "Did you mean 'seed'"),
        (["eval", "--model", "./absent", "--data", "arithmetic"], "no model folder"),
        (["eval", "--model", "m", "--data", "arithmetic", "--budget", "x"], "budget"),
        (
            ["eval", "--model", "m", "--data", "arithmetic", "--library", "absent.toml"],
            "absent.toml",
        ),
        (["library", "check", "absent.toml"], "no file absent.toml"),
        (["compare", ".", "."], "holds no evaluation"),
    ],
)
def test_bad_input_exits_with_two_and_one_message(
    arguments, message, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    code, out, err = command(*arguments)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not any(tmp_path.iterdir())


def test_the_version_is_the_installed_one(command):
    assert command("--version")[:2] == (0, f"stratagem {version('stratagem')}\n")
