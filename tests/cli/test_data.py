import json

import pytest


@pytest.fixture
def quiz(tmp_path):
    path = tmp_path / "quiz.csv"
    path.write_text(
        "Problem,Answer\nWhat is 2 + 3?,5.0\nWhat is 2 + 3?,5\nAnd \x1b[31mthis?,\n",
        encoding="utf-8",
    )
    return path


def test_json_has_a_line_for_every_row_and_warnings_go_to_standard_error(cli, quiz):
    result = cli("data", quiz, "--json")
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert [record["answer"] for record in records] == ["5", "5", None]
    assert records[0] == {
        "id": "1",
        "question": "What is 2 + 3?",
        "answer": "5",
        "choices": [],
        "solution": None,
        "images": [],
    }
    assert result.returncode == 0
    assert "no answer" in result.stderr and "quiz.csv, row 4" in result.stderr


def test_the_summary_shows_counts_columns_and_inert_text(cli, quiz):
    shown = cli("data", quiz).stdout
    assert "3 rows, 2 unique, 1 usable" in shown
    assert "question from 'Problem', answer from 'Answer'" in shown
    assert "answer type: math" in shown
    assert "this?" in shown and "\x1b" not in shown


def test_thoughts_and_unread_columns_are_shown(cli, tmp_path):
    row = {"prompt": "Why?", "reasoning": "Hm.", "output": "So.", "author": "Ann"}
    (path := tmp_path / "a.jsonl").write_text(json.dumps(row))
    shown = cli("data", path).stdout
    assert "thought  Hm." in shown and "other columns: 'author'" in shown


def test_limit(cli, quiz):
    assert len(cli("data", quiz, "--json", "--limit", 1).stdout.splitlines()) == 1


def test_bad_input_exits_with_2_and_one_message(cli, quiz):
    result = cli("data", f"{quiz}::anser=Answer")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count("\n") == 1 and "Did you mean 'answer'?" in result.stderr
