"""An export is whole, readable and as small as was asked for, or it is refused."""

import os
import shutil

import pytest
import torch
from markdown_it import MarkdownIt
from safetensors.torch import load_file

import stratagem
from stratagem.core.errors import StratagemError
from tests.support import LAST, tiny_model, tiny_tokenizer

INSTRUCTION = "Use ``` and `x`.\n\n# Be brief\n<img src=x>"


@pytest.fixture(scope="module")
def run(recipe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    tiny_model().to(torch.bfloat16).save_pretrained(folder / "base")
    tiny_tokenizer().save_pretrained(folder / "base")
    data = shutil.copy(recipe.with_name("test.jsonl"), folder / "a|b_ <i>.jsonl")
    rl = {"kind": "rl", "steps": 1, "batch": 1, "rollouts": 2, "lora": {"rank": 1}} | LAST
    stages = {"library": {"kind": "library", "file": "starter"}, "rl": rl}
    keys = {"model": folder / "base", "data.eval": str(data), "prompt.instruction": INSTRUCTION}
    before = os.umask(0o027)
    stratagem.run(recipe, folder / "run", keys | {"stages": stages | {"after": {"kind": "eval"}}})
    os.umask(before)
    return folder / "run"


@pytest.mark.parametrize("deleted", [False, True], ids=["cut", "deleted"])
@pytest.mark.parametrize(
    "name",
    [
        *("model/model.safetensors", "model/config.json", "model/tokenizer_config.json"),
        *("adapter/adapter_model.safetensors", "adapter/adapter_config.json"),
    ],
)
def test_a_damaged_file_is_refused_by_name_and_no_target_is_left(run, tmp_path, name, deleted):
    file = shutil.copytree(run, tmp_path / "run") / "rl" / name
    file.unlink() if deleted else os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(StratagemError, match=name):
        stratagem.export(tmp_path / "run", tmp_path / "out", adapter="adapter" in name)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(
    "name", ["chat_template.jinja", "generation_config.json", "tokenizer.json"]
)
def test_a_file_that_the_model_would_load_without_is_missed(run, tmp_path, name):
    (shutil.copytree(run, tmp_path / "run") / "rl/model" / name).unlink()
    with pytest.raises(StratagemError, match=f"{name} is missing"):
        stratagem.export(tmp_path / "run", tmp_path / "out")


def test_a_target_that_cannot_hold_a_model_is_refused(run, recipe, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    for name, said in [("loop", "itself"), ("loop/in", "itself"), (os.fsdecode(b"\xff"), "UTF-8")]:
        with pytest.raises(StratagemError, match=said):
            stratagem.export(run, tmp_path / name)
        with pytest.raises(StratagemError, match=said):
            stratagem.run(recipe, tmp_path / name)


@pytest.mark.parametrize("options", [{}, {"adapter": True}, {"dtype": "base"}])
def test_weights_follow_the_umask(run, tmp_path, options):
    assert {file.stat().st_mode & 0o777 for file in run.rglob("*.safetensors")} == {0o640}
    before = os.umask(0o022)
    try:
        target = stratagem.export(run, tmp_path / "out", **options)
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in (target, *target.iterdir())} == {0o644, 0o755}


def test_the_card_shows_users_text_as_text(run, tmp_path):
    card = (stratagem.export(run, tmp_path / "<b>*mine*") / "README.md").read_text()
    page = MarkdownIt("commonmark").enable("table").render(card.split("---\n", 2)[2])
    assert "<h1>&lt;b&gt;*mine*</h1>" in page
    assert "Use ``` and `x`.\n\n# Be brief\n&lt;img src=x&gt;\n</code>" in page
    assert "<td>a|b_ &lt;i&gt;.jsonl</td>\n<td>greedy x1</td>" in page


@pytest.mark.parametrize(("dtype", "format"), [("base", torch.bfloat16), ("float16", torch.half)])
def test_an_export_is_rounded_to_the_dtype_that_is_asked_for(run, tmp_path, dtype, format):
    target = stratagem.export(run, tmp_path / "out", dtype=dtype)
    trained, found = (load_file(each / "model.safetensors") for each in (run / "rl/model", target))
    assert found.keys() == trained.keys()
    assert all(found[n].dtype == format and found[n].equal(trained[n].to(format)) for n in found)
    assert stratagem.Solver(target).solve("Ada has 3.")["strategy"] == "templates"
    with pytest.raises(StratagemError, match="Did you mean 'bfloat16'"):
        stratagem.export(run, tmp_path / "other", dtype="bfloat")
