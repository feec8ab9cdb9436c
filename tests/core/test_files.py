import asyncio

import pytest

from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal, locked, new_folder, read_toml
from stratagem.core.tasks import run_sync


def test_a_journal_forgets_a_line_that_a_crash_cut_short(tmp_path):
    journal = Journal(tmp_path / "log.jsonl")
    journal.append([{"n": 1}, {"n": 2}])
    journal.rewind(journal.size - 3)
    journal.repair()
    journal.append([{"n": 3}])
    assert list(journal) == [{"n": 1}, {"n": 3}]


def test_a_folder_that_fails_to_fill_leaves_the_old_one(tmp_path):
    with new_folder(tmp_path / "model") as partial:
        (partial / "weights").write_text("old")
    with pytest.raises(OSError, match="full"), new_folder(tmp_path / "model") as partial:
        (partial / "weights").write_text("new")
        raise OSError("full")
    assert [path.read_text() for path in tmp_path.rglob("weights")] == ["old"]


def test_a_folder_has_one_writer(tmp_path):
    with locked(tmp_path), pytest.raises(StratagemError, match="Another process"), locked(tmp_path):
        pass


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le", "cp1252"]
)
def test_toml_is_read_as_editors_save_it(tmp_path, encoding, caplog):
    (tmp_path / "a.toml").write_bytes('name = "é"\r\n'.encode(encoding))
    assert read_toml(tmp_path / "a.toml", 1) == {"name": "é"}
    assert ("read as windows-1252" in caplog.text) == (encoding == "cp1252")


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "a.toml").write_text("format = 2")
    with pytest.raises(StratagemError, match=r"has format 2.*up to format 1"):
        read_toml(tmp_path / "a.toml", 1)


def test_programs_run_inside_a_running_loop_as_in_a_notebook():
    async def cell():
        return run_sync(asyncio.sleep(0, "done"))

    assert asyncio.run(cell()) == "done"
