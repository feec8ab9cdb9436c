"""Repeated rows are counted, and not made into problems."""

import datetime

import pyarrow
import pytest
from datasets import Dataset
from pyarrow import parquet

from stratagem.data import audit, load_problems
from stratagem.data.load import read_source
from stratagem.data.options import Options, Purpose
from stratagem.data.readers import arrow
from stratagem.data.rows import PLACES_SHOWN, Origin

# As in DAPO-Math-17k: every copy has an id of its own.
DAPO = [
    {
        "prompt": [{"role": "user", "content": f"What is {n % 50} + 1?"}],
        "reward_model": {"ground_truth": str(n % 50 + 1), "style": "rule"},
        "level": n % 2,
        "extra_info": {"index": f"copy-{n}"},
    }
    for n in range(5000)
]


@pytest.mark.parametrize("options", [{}, {"level": "1"}, {"id": "none"}])
@pytest.mark.parametrize("kind", ["data set", "parquet"])
def test_skipping_repeats_changes_no_problem_id_count_or_message(tmp_path, kind, options):
    rows = [*DAPO, DAPO[1] | {"prompt": [{"role": "user", "content": "Last?"}], "extra_info": None}]
    source = Dataset.from_list(rows)
    if kind == "parquet":
        parquet.write_table(source.data.table, source := tmp_path / "dapo.parquet")
    reading = read_source(source, 0, options, skip_repeats=True)
    assert len(reading.problems) <= 51 + PLACES_SHOWN
    found = audit(reading.problems, unread_repeats=reading.repeats)
    expected = audit(load_problems(source, **options))
    assert (found.kept, found.counts()) == (expected.kept, expected.counts())
    assert "level" in options or found.messages() == expected.messages()


def test_a_run_reads_no_repeat(recipe, monkeypatch):
    from stratagem.runs.run import dry_run

    read, values = [], arrow._values
    monkeypatch.setattr(arrow, "_values", lambda column: read.append(len(column)) or values(column))
    checked = dry_run(recipe, None, {"data.train": Dataset.from_list(DAPO)}).data
    assert max(read) == 50 + PLACES_SHOWN
    assert checked.audits["train"].items() >= {"total": 5000, "kept": 50, "duplicate": 4950}.items()


@pytest.mark.parametrize(
    "column",
    [
        pyarrow.array([["ab", "c"], ["a", "bc"], ["abc"], [], None, [None], [""]]),
        pyarrow.array([{"a": "x", "b": ""}, {"a": "", "b": "x"}, {"a": None, "b": "x"}]),
        pyarrow.array([[[1], [2]], [[1, 2]], [[], [1, 2]]]),
        pyarrow.array([b"\xff", b"\xfe", b"", None]),
        pyarrow.array([0.1, 0.1 + 1e-16, -0.1]),
        pyarrow.array([True, False, None]),
        pyarrow.array(["x", "y"]).dictionary_encode(),
        pyarrow.array([[1, 2], [2, 1]], pyarrow.list_(pyarrow.int8(), 2)),
        pyarrow.array([[("k", 1)], [("k", 2)]], pyarrow.map_(pyarrow.string(), pyarrow.int8())),
        pyarrow.array([datetime.date(2020, 3, 4), datetime.date(2020, 4, 3)]),
        pyarrow.array([None]),
    ],
    ids=lambda column: str(column.type),
)
def test_only_rows_of_equal_content_are_repeats(column):
    batch = pyarrow.record_batch({"value": column})
    rows = arrow.arrow_rows(
        [batch] * 9, Origin("x"), Options().for_purpose(Purpose(skips_repeats=True))
    )
    assert len(rows) == len(column) + PLACES_SHOWN
    assert [row.number for row in rows[: len(column)]] == list(range(1, len(column) + 1))


def test_an_id_column_that_holds_the_answer_is_content():
    rows = Dataset.from_list([{"question": "Which?", "index": n} for n in range(20)])
    assert len(read_source(rows, 0, {"answer": "index"}, skip_repeats=True).problems) == 20
