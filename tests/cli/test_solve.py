import json
import os
import sys

import pytest

from tests.launch import Process

QUESTION = "Ada has 600 apples."


def test_solve_shows_what_it_considered_and_chose(cli, plan_run):
    shown = cli("solve", QUESTION, "--model", plan_run).stdout
    parts = ["Considered 1", "chosen", "Plan:\n    1. Add.", "Execution:", "Tokens:", "Answer: 1"]
    assert [shown.index(part) for part in parts] == sorted(shown.index(part) for part in parts)


def test_solve_executes_the_users_plan(cli, taught_run, tmp_path):
    (tmp_path / "plan.txt").write_text("- Subtract.\r\n", "utf-16")
    arguments = ["--model", taught_run, "--plan", tmp_path / "plan.txt", "--json"]
    found = json.loads(cli("solve", "-", *arguments, input=QUESTION).stdout)
    assert (found["plan"], found["answer"], list(found["tokens"])) == (
        "1. Subtract.",
        "2",
        ["execution"],
    )


@pytest.mark.parametrize(
    "editor",
    ["", f"{sys.executable} -c \"import sys; open(sys.argv[1], 'w').write('1. Subtract.')\""],
    ids=["typed", "in an editor"],
)
def test_a_person_edits_a_plan_in_a_real_terminal(taught_run, editor):
    fdpexpect = pytest.importorskip("pexpect.fdpexpect")
    ours, theirs = os.openpty()
    terminal = fdpexpect.fdspawn(ours, encoding="utf-8", timeout=180)
    command = ["stratagem", "solve", QUESTION, "--model", taught_run, "--interactive"]
    env = {"VISUAL": "", "EDITOR": editor}
    dialogue = [
        (r"(?s)Plan 1:\s+1\. \w+\..*q quits: ", "99"),
        (r"(?s)Type a number.*q quits: ", "e 1"),
    ]
    dialogue += [] if editor else [("> ", "Subtract."), ("> ", "")]
    with Process(*command, env=env, terminal=os.ttyname(theirs)) as process:
        for awaited, typed in dialogue:
            terminal.expect(awaited)
            terminal.sendline(typed)
        terminal.expect(r"Plan (\d):\s+1\. Subtract\.")
        terminal.sendline(terminal.match[1])
        terminal.expect("Answer: 2")
        assert process.wait() == 0
    os.close(theirs)
    terminal.close()
