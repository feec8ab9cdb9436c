import json

import pytest

from stratagem import load_problems
from stratagem.verifiers import Grader

VALUES = [[{"name": "Ada", "role": "the first author of a long and famous note"}], [], {"n": 1}, {}]


@pytest.mark.parametrize("column", ["answer", "output", "completion"])
@pytest.mark.parametrize("write", [json.dumps, lambda value: value], ids=["text", "object"])
def test_json_is_the_gold_wherever_it_stands_and_so_is_an_empty_one(tmp_path, column, write):
    rows = [{"input": f"Text {at}", column: write(value)} for at, value in enumerate(VALUES)]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    problems = load_problems(str(file))
    assert [json.loads(each.answer) for each in problems] == VALUES
    with Grader() as grader:
        right = [[grader.grade(p, json.dumps(v)).correct for v in VALUES] for p in problems]
    assert right == [[value == own for value in VALUES] for own in VALUES]


def test_an_empty_list_among_other_answers_is_still_missing():
    rows = [{"question": "A?", "answer": ["1", "2"]}, {"question": "B?", "answer": []}]
    assert [each.answer for each in load_problems(rows)] == ["1, 2", None]
