"""Input that is far past a limit is refused, without first being held in memory."""

import gzip
import tracemalloc

import pytest

import stratagem
from stratagem.core.errors import StratagemError
from stratagem.core.files import write_text
from stratagem.grids.runner import GridRun
from stratagem.methods.templaterl.library_file import load_library
from stratagem.runs.overrides import parse_assignments

ROW = '{"question": "What is 1 + 1?", "answer": 2}\n'


@pytest.mark.parametrize(
    "text",
    [f"a = {'[' * n}{']' * n}" for n in (100, 5000)] + ["a." * 300 + "a = 1"],
    ids=["100", "5000", "dotted"],
)
def test_toml_that_is_nested_too_deep_is_refused(tmp_path, text):
    (file := tmp_path / "deep.toml").write_text(text)
    for read in (
        lambda: load_library(file),
        lambda: stratagem.run(file, tmp_path / "run"),
        lambda: GridRun(file, tmp_path / "grid", {}),
        lambda: stratagem.run("demo", tmp_path, parse_assignments([text.replace(" ", "")])),
    ):
        with pytest.raises(StratagemError, match="nested more than 32"):
            read()


@pytest.mark.parametrize(("name", "start"), [("a.json.gz", b"["), ("a.parquet.gz", b"PAR1")])
def test_a_file_that_unpacks_past_the_limit_is_not_held(tmp_path, monkeypatch, name, start):
    monkeypatch.setattr("stratagem.data.readers.streams.MAX_WHOLE_FILE_BYTES", 150 << 20)
    (tmp_path / name).write_bytes(gzip.compress(start) + gzip.compress(b"0," * 2**19) * 200)
    tracemalloc.start()
    try:
        with pytest.raises(StratagemError, match="unpacks to more"):
            stratagem.load_problems(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "row", "empty"),
    [
        ("a.jsonl", ROW, "\n"),
        ("a.json", ROW, " \n"),
        ("a.csv", "question,answer\nWhat is 1 + 1?,2\n", ",\n"),
    ],
)
def test_empty_lines_are_skipped_up_to_a_limit(tmp_path, monkeypatch, name, row, empty):
    monkeypatch.setattr("stratagem.data.readers.streams.MAX_EMPTY_LINES", 1000)
    (file := tmp_path / name).write_text(row + empty * 1000)
    assert len(stratagem.load_problems(file)) == 1
    file.write_text(row + empty * 1100)
    with pytest.raises(StratagemError, match="empty lines"):
        stratagem.load_problems(file)


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        write_text(tmp_path / "folder", "text")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]
