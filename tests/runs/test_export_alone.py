"""An export needs nothing of ours: plain transformers poses, answers and stops as the run did."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

import stratagem
from stratagem import StratagemError
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.runs.exports.files import copy_base_files, write_prompt_files
from tests.support import (
    CHAT_TEMPLATE,
    LAST,
    asking,
    quick_model,
    read_weights,
    small_recipe,
    tiny_tokenizer,
)

REPLY = "So \\boxed{7}"
SYSTEM, INSTRUCTION = 'Be "brief" {{ é }}.', "Box it: \\boxed{}."
GENERATION = "<turn>assistant\n{% endif %}"
# In each but the base model's, the turn ends with <end>, which is not the EOS.
TEMPLATES = {
    "plain": CHAT_TEMPLATE,
    "base model": None,
    "BOS from the tokenizer": CHAT_TEMPLATE,
    "BOS in the template": "{{ bos_token }}" + CHAT_TEMPLATE,
    "default system": "{% if messages[0].role != 'system' %}<turn>system\nHelp.<end>\n{% endif %}"
    + CHAT_TEMPLATE,
    "no system role": "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    + CHAT_TEMPLATE,
    "content in parts": CHAT_TEMPLATE.replace("m.content", "m.content[0].text"),
    "thinking switch": CHAT_TEMPLATE.replace(
        GENERATION,
        "<turn>assistant\n{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}",
    ),
}


def teach_reply(folder, kind="plain", model=None, **sft):
    (model or quick_model()).save_pretrained(folder / "base")
    tiny_tokenizer(TEMPLATES[kind], adds_bos="BOS" in kind).save_pretrained(folder / "base")
    stage = {"kind": "sft", "target": "solutions", "steps": 30, "batch": 2, "lr": 0.02} | LAST
    stage |= {"validate_every": 1000}
    rows = asking(7, range(8), solution=REPLY)
    stages = {"sft": stage | sft, "after": {"kind": "eval"}}
    data = {"train": rows, "validation": asking(7, (50, 51, 52)), "eval": asking(7, (100, 101))}
    recipe = small_recipe(folder / "base", stages, **data)
    recipe["prompt"] |= {"system": SYSTEM, "instruction": INSTRUCTION, "max_tokens": 20}
    if kind == "thinking switch":
        recipe["prompt"]["chat_options"] = {"enable_thinking": False}
    stratagem.run(recipe, folder / "run")
    return folder / "run"


def chat(text):
    return [{"role": "user", "content": text}]


@pytest.mark.parametrize("kind", TEMPLATES)
def test_a_bare_question_gets_the_prompt_of_training_and_the_runs_reply(kind, tmp_path):
    run = teach_reply(tmp_path, kind)
    target = stratagem.export(run, tmp_path / "out")
    sample = stratagem.read_samples(run)[0]
    shutil.rmtree(tmp_path / "base")
    tokenizer = AutoTokenizer.from_pretrained(target)
    prompt = sample.record["trajectories"][0]["spans"][0]["text"]
    for question in (sample.question, f"{sample.question}\n\n{INSTRUCTION}"):
        ids = tokenizer.apply_chat_template(chat(question), add_generation_prompt=True)["input_ids"]
        assert ids.count(tokenizer.bos_token_id) == ("BOS" in kind)
        assert tokenizer.decode(ids).removeprefix("<bos>") == prompt.removeprefix("<bos>")
    assert (SYSTEM in prompt, INSTRUCTION in prompt) == (True, True)

    [result] = pipeline("text-generation", str(target))(chat(sample.question))
    assert result["generated_text"][-1]["content"].strip() == sample.response.strip() == REPLY
    measured = json.loads((target / "stratagem.json").read_bytes())["measured"]
    assert (measured["same_answers"], measured["export"]["accuracy"]) == (3, 1)

    # We add the prompt ourselves, and must not get it twice.
    again = stratagem.Solver(target).solve(sample.question)
    assert again == stratagem.Solver(run).solve(sample.question)


@pytest.fixture(scope="module")
def adapted(once):
    lora = {"rank": 8, "modules": "all-linear"}
    model = quick_model().to(torch.bfloat16)
    return once("adapted", lambda at: teach_reply(at, model=model, lora=lora, steps=80)) / "run"


@pytest.mark.parametrize("adapter", [False, True])
def test_the_cards_snippet_runs_and_the_card_holds_no_path_or_row(
    adapted, adapter, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    card = (stratagem.export(adapted, "mine", adapter=adapter) / "README.md").read_text("utf-8")
    snippet = re.search(r"```python\n(.*?)```", card, re.DOTALL)[1]
    capsys.readouterr()
    exec(snippet.replace("Your question", "Ada has 100 apples."), names := {})
    assert names["generate"].model.generation_config.top_k == 1
    assert SYSTEM in names["generate"].tokenizer.apply_chat_template(chat("?"), tokenize=False)
    assert capsys.readouterr().out.strip() == stratagem.read_samples(adapted)[0].response.strip()
    assert "own answer to 3 of 3 validation problems" in card
    assert not re.search(f"Ada has|{adapted.parent}|{tmp_path}", card)


def test_an_exported_adapter_is_a_model_of_ours(adapted, tmp_path):
    target = stratagem.export(adapted, tmp_path / "out", adapter=True, measure=0)
    ours, theirs = (stratagem.Solver(each).solve("Ada has 9 apples.") for each in (adapted, target))
    assert theirs == ours
    assert theirs["answer"] == "7"


def test_a_small_update_survives_the_default_and_on_average_a_smaller_dtype(tmp_path):
    run = teach_reply(tmp_path, model=quick_model().to(torch.bfloat16), lr=1e-5, steps=3)
    base = read_weights(tmp_path / "base").float()
    update = read_weights(run / "sft/model") - base

    def share_kept(weights):
        return float((weights.float() - base) @ update / (update @ update))

    assert share_kept((base + update).to(torch.bfloat16)) < 0.2
    whole = read_weights(stratagem.export(run, tmp_path / "a", measure=0))
    assert torch.equal(whole, read_weights(run / "sft/model"))
    smaller = read_weights(stratagem.export(run, tmp_path / "b", dtype="base", measure=0))
    assert (smaller.dtype, share_kept(smaller)) == (torch.bfloat16, pytest.approx(1, abs=0.25))


def test_the_base_models_tokenizer_files_are_kept_as_they_are(adapted, tmp_path):
    base = Path(shutil.copytree(adapted.parent / "base", tmp_path / "base"))
    config = json.loads((base / "tokenizer_config.json").read_bytes())
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    (base / "tokenizer_config.json").write_text(json.dumps(config))
    (base / "preprocessor_config.json").write_text('{"size": 3}')
    stages = {"sft": {"kind": "sft", "target": "solutions", "steps": 1, **LAST}}
    stratagem.run(
        small_recipe(base, stages, train=asking(7, range(4), solution=REPLY)), tmp_path / "r"
    )
    target = stratagem.export(tmp_path / "r", tmp_path / "out", measure=0)
    written = json.loads((target / "tokenizer_config.json").read_bytes())
    assert written["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert (target / "preprocessor_config.json").read_text() == '{"size": 3}'


def test_it_is_greedy_by_a_key_that_vllm_reads_and_can_be_saved_again(adapted, tmp_path):
    target = stratagem.export(adapted, tmp_path / "out", measure=0)
    model = AutoModelForCausalLM.from_pretrained(target)
    assert model.generation_config.to_diff_dict()["top_k"] == 1
    model.save_pretrained(tmp_path / "again")


def test_granites_tokenizer_splits_numbers_as_in_training_without_a_model_config(tmp_path):
    name, text = "ibm-granite/granite-4.0-350m", "5940*m = 142560:\n\nSo."
    prompter = Prompter(AutoTokenizer.from_pretrained(name), PromptFormat(), 512)
    copy_base_files(name, True, tmp_path)
    write_prompt_files(prompter, [], tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path).encode(text) == prompter.tokenizer.encode(text)


def test_a_layer_that_the_model_lacks_is_named(tmp_path):
    with pytest.raises(StratagemError, match="has no fc1, fc2"):
        teach_reply(tmp_path, lora={"rank": 2, "modules": ["q_proj", "fc1", "fc2"]})


def test_adapters_that_could_never_teach_the_end_of_turn_are_refused(tmp_path):
    model = quick_model()
    model.lm_head.weight.data[[2, 3, *range(390, 420)]] = 0
    with pytest.raises(StratagemError, match="never learned the token that ends its turn"):
        teach_reply(tmp_path, model=model, lora={"rank": 2})
