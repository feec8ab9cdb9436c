import contextlib
import csv
import gzip
import io
import json
import tempfile
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from stratagem.core.errors import StratagemError
from stratagem.data import audit, load_problems

texts = st.text("ab 1,;|\t\n\"'\\{}$=é中🙂\u2028", max_size=12).map(lambda text: f"Q{text}?")
numbers = st.integers(-(10**9), 10**9) | st.integers(-999, 999).map(lambda n: n + 0.25)
tables = st.lists(st.tuples(texts, numbers), min_size=1, max_size=5)
keys = st.sampled_from(
    [
        *("question", "prompt", "body", "answer", "label", "solution", "choices", "A", "B", "id"),
        *("reward_model", "ground_truth", "role", "content", "text", "image", "system"),
        *("tolerance", "answer_idx", "distractors", "level"),
        *("messages", "history", "reasoning", "completion", "weight", "tools", "nums", "target"),
    ]
)
scraps = st.sampled_from(["user", "A", "1", "[1]", "['a' 'b']", "\\boxed{", "#### 1", "a|b", "\0"])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | scraps | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)


def load(suffix, content):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"problems.{suffix}")
        path.write_bytes(content)
        return load_problems(path)


def as_bytes(suffix, table, separator=",", encoding="utf-8"):
    rows = [{"question": question, "answer": answer} for question, answer in table]
    text, binary = io.StringIO(), io.BytesIO()
    if suffix == "csv":
        csv.writer(text, delimiter=separator).writerows([("question", "answer"), *table])
    elif suffix == "jsonl":
        text.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    elif suffix == "json":
        json.dump(rows, text, ensure_ascii=False, indent=1)
    elif suffix == "parquet":
        parquet.write_table(pyarrow.Table.from_pylist(rows), binary)
    else:
        book = openpyxl.Workbook()
        for row in [("question", "answer"), *table]:
            book.active.append(row)
        book.save(binary)
    return binary.getvalue() or text.getvalue().encode(encoding)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet", "xlsx"])
@settings(max_examples=40, suppress_health_check=[HealthCheck.too_slow])
@given(tables, st.sampled_from(",;\t|"), st.sampled_from(["utf-8", "utf-16"]), st.booleans())
def test_every_format_gives_back_what_was_written(suffix, table, separator, encoding, packed):
    content = as_bytes(suffix, table, separator, encoding)
    problems = load(f"{suffix}.gz", gzip.compress(content)) if packed else load(suffix, content)
    assert [(p.question, p.answer) for p in problems] == [(q, str(a)) for q, a in table]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet", "xlsx"])
@settings(max_examples=60)
@given(st.floats(0, 1), st.integers(0, 50), st.binary(max_size=4))
def test_a_damaged_file_loads_or_is_refused(suffix, where, lost, inserted):
    content = as_bytes(suffix, [("What is 2 + 3, é?", 5), ("And 1 / 4?", 0.25)])
    start = int(where * len(content))
    with contextlib.suppress(StratagemError):
        load(suffix, content[:start] + inserted + content[start + lost :])


@settings(max_examples=300, suppress_health_check=[HealthCheck.too_slow])
@given(st.lists(st.dictionaries(keys, values, max_size=4), min_size=1, max_size=3))
def test_any_rows_load_whole_or_are_refused(rows):
    rows = [{"question": "What?", "answer": "A", **row} for row in rows]
    try:
        problems = load("json", json.dumps(rows).encode())
    except StratagemError:
        return
    assert len({problem.id for problem in problems}) == len(rows)
    for problem in problems:
        assert problem.answer is None or problem.answer.strip()
        if problem.choices and problem.answer:
            assert 0 <= ord(problem.answer) - ord("A") < len(problem.choices)
    counts = audit(problems).counts()
    assert sum(counts.values()) - counts["unique"] == 2 * len(rows)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=6), st.sampled_from([0, 1]))
def test_numbered_labels_are_read_rightly_or_not_at_all(positions, base):
    rows = [{"question": "?", "choices": list("wxyz"), "answer": n + base} for n in positions]
    expected = ["ABCD"[position] for position in positions]
    assert [problem.answer for problem in load_problems(rows, label_base=base)] == expected
    with contextlib.suppress(StratagemError):
        assert [problem.answer for problem in load_problems(rows)] == expected
