import socket

import pytest

import stratagem
from stratagem.verifiers import Grader, sandbox

pytest.importorskip("pydantic_monty")


def test_the_tool_gives_what_is_printed_and_the_last_value():
    [problem] = stratagem.load_problems([{"question": "?", "answer": 1}], tools="python")
    assert problem.tools.functions["python"]("print(2 ** 10)\n[1] * 2") == "1024\n[1, 1]"
    assert "NameError" in sandbox.python("x = 1") + sandbox.python("x")


def test_code_reaches_no_file_variable_or_socket(tmp_path, monkeypatch):
    (file := tmp_path / "secret").write_text("sesame")
    monkeypatch.setenv("SECRET", "sesame")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        programs = [
            f"open({str(file)!r}).read()",
            f"from pathlib import Path\nPath({str(file)!r}).write_text('gone')",
            "import os\nos.environ['SECRET']",
            f"import socket\nsocket.create_connection({listener.getsockname()})",
        ]
        said = list(map(sandbox.python, programs))
    assert all(each.startswith("Error: ") and "sesame" not in each for each in said)
    assert file.read_text() == "sesame"


@pytest.mark.parametrize(
    "code", ["while True: pass", "x = 'x' * 2**30", "while True: print('x' * 999)"]
)
def test_time_memory_and_output_have_limits(code, monkeypatch):
    monkeypatch.setitem(sandbox._LIMITS, "max_feed_duration_secs", 0.3)
    assert "Error: " in sandbox.python(code)
    assert sandbox.python("1 + 1") == "2"


def test_the_verifier_runs_a_rows_tests_on_the_last_block():
    row = {"question": "Double.", "tests": ["assert double(2) == 4", "assert double(0) == 0"]}
    [problem] = stratagem.load_problems([row], verifier="tests")
    right, wrong = (f"```python\ndef double(x):\n    return {e}\n```" for e in ("2 * x", "x + 2"))
    replies = (f"{wrong}\nOr rather:\n{right}", wrong, "raise SystemExit(0)", "No idea")
    with Grader() as grader:
        verdicts = [grader.grade(problem, reply) for reply in replies]
    assert [each.status for each in verdicts] == ["correct", "wrong", "wrong", "wrong"]
    assert "AssertionError" in verdicts[1].feedback
