import pytest

from stratagem.data.load import read_source
from stratagem.runs.datasets import _describe
from stratagem.runs.sources import Sources
from stratagem.verifiers import Grader

COMMIT, OTHER = "ab12" * 10, "cd34" * 10


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """One commit of owner/set in the cache of `datasets`, which is offline."""
    import datasets

    rows = tmp_path / "rows.jsonl"
    rows.write_text('{"question": "What is 2 + 3?", "answer": "5"}\n')
    builder = datasets.load_dataset_builder("json", data_files=str(rows), cache_dir=str(tmp_path))
    builder.dataset_name = builder.info.dataset_name = "set"
    builder.download_and_prepare(str(tmp_path / "owner___set/default/0.0.0" / COMMIT))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    tags = tmp_path / "datasets--owner--set/refs"
    tags.mkdir(parents=True)
    (tags / "v1").write_text(OTHER)
    (tags / "v2").write_text(COMMIT)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    for module in ("datasets.config", "huggingface_hub.constants"):
        monkeypatch.setattr(f"{module}.HF_HUB_OFFLINE", True)


def test_a_cached_data_set_gives_its_commit_and_no_other(cached, refusal):
    for options in ({}, {"revision": COMMIT[:8]}, {"revision": "v2"}):
        assert read_source("owner/set", 0, options).revision == COMMIT
    for revision in (OTHER, "v1"):
        assert f"the newest cached copy is {COMMIT}" in refusal("owner/set", revision=revision)


def test_a_run_records_the_commit(cached):
    class Prompter:
        too_long = None

    found = Sources(Prompter(), Grader(), 0).for_training("owner/set")
    assert _describe(found)["revision"] == COMMIT


def test_a_file_has_no_revision(save, refusal):
    assert "on the hub" in refusal(save("a.jsonl", [{"question": "?"}]), revision="v1")
