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


def test_toml_that_is_nested_too_deep_is_refused(tmp_path):
    text = f"a = {'[' * 5000}{']' * 5000}"
    (file := tmp_path / "deep.toml").write_text(text)
    for read in (
        lambda: load_library(file),
        lambda: stratagem.run(file, tmp_path / "run"),
        lambda: GridRun(file, tmp_path / "grid", {}),
        lambda: stratagem.run("demo", tmp_path, parse_assignments([text.replace(" ", "")])),
    ):
        with pytest.raises(StratagemError, match="nested too deeply"):
            read()


@pytest.mark.parametrize(("name", "start"), [("a.json.gz", b"["), ("a.parquet.gz", b"PAR1")])
def test_a_file_that_unpacks_past_the_limit_is_not_held(tmp_path, monkeypatch, name, start):
    monkeypatch.setattr("stratagem.data.readers.MAX_UNPACKED_BYTES", 30 << 20)
    (tmp_path / name).write_bytes(gzip.compress(start) + gzip.compress(b"0," * 2**19) * 40)
    load = stratagem.load_problems
    tracemalloc.start()
    try:
        with pytest.raises(StratagemError, match="unpacks to more"):
            load(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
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
    monkeypatch.setattr("stratagem.data.readers.MAX_LINES", 1050)
    (file := tmp_path / name).write_text(row + empty * 1000)
    assert len(stratagem.load_problems(file)) == 1
    file.write_text(row + empty * 1100)
    with pytest.raises(StratagemError, match="1,050 lines"):
        stratagem.load_problems(file)


def test_dotted_keys_that_nest_too_deep_are_refused(tmp_path):
    (file := tmp_path / "deep.toml").write_text("a." * 1500 + "a = 1")
    with pytest.raises(StratagemError, match="nested too deeply"):
        load_library(file)


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        write_text(tmp_path / "folder", "text")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]
