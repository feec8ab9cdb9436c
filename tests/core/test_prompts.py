import json

import pytest

from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.models.devices import EngineConfig
from stratagem.models.loading import load_model, load_prompter
from tests.support import (
    CHAT_TEMPLATE,
    sample,
    sampler_for,
    save_tiny_model,
    tiny_prompter,
    tiny_tokenizer,
    together,
)

PROBLEM = Problem(id="1", question="Ada has 3 apples.")
CPU = EngineConfig(device="cpu", dtype="float32")


@pytest.mark.parametrize(
    ("template", "adds_bos", "count"),
    [
        ("{{ bos_token }}" + CHAT_TEMPLATE, True, 1),
        ("{{ bos_token }}" + CHAT_TEMPLATE, False, 1),
        (CHAT_TEMPLATE, True, 1),
        (CHAT_TEMPLATE, False, 0),
        (None, True, 1),
        (None, False, 0),
    ],
)
def test_a_prompt_has_one_bos_if_the_model_uses_one(template, adds_bos, count):
    prompter = Prompter(tiny_tokenizer(template, adds_bos), PromptFormat(), 512)
    ids = prompter.prompt(PROBLEM).ids
    assert ids.count(0) == ids[:1].count(0) == count
    assert 0 not in prompter.inject("Next", "action").ids


def test_a_base_model_gets_a_plain_prompt():
    prompter = Prompter(tiny_tokenizer(None), PromptFormat(instruction=""), 512)
    assert prompter.prompt(PROBLEM).text == "Problem: Ada has 3 apples.\n\nSolution:\n"


def test_a_template_without_a_system_role_still_gets_the_system_text():
    refusing = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    prompter = Prompter(tiny_tokenizer(refusing + CHAT_TEMPLATE), PromptFormat(system="Hi."), 512)
    assert "<turn>user\nHi.\n\nAda" in prompter.prompt(PROBLEM).text


def test_a_prompts_own_instruction_is_neither_doubled_nor_contradicted():
    problem = Problem(id="1", question="2 + 2? End with 'Answer: N'.", answer_style="answer_line")
    prompter = tiny_prompter()
    assert "boxed" in prompter.prompt(PROBLEM).text
    assert "boxed" not in prompter.prompt(problem).text + prompter.cue(problem)[0]


def test_options_are_listed_with_their_letters():
    problem = Problem(id="1", question="Which?", choices=("red", "blue"))
    assert "Which?\n\n(A) red\n(B) blue" in tiny_prompter().prompt(problem).text


def edit_generation_config(folder, **changes):
    path = folder / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_stop_set_joins_tokenizer_generation_config_and_turn_terminator(tmp_path):
    save_tiny_model(tmp_path)
    edit_generation_config(tmp_path, eos_token_id=[77, 78])
    assert load_prompter(str(tmp_path), PromptFormat(), CPU).eos_ids == {1, 3, 77, 78}


def test_sampling_defaults_in_the_checkpoint_change_no_rollout(tmp_path):
    def rollout():
        prompter = load_prompter(str(tmp_path), PromptFormat(), CPU)
        sampler = sampler_for(load_model(str(tmp_path), CPU), prompter)
        return together(sample(sampler, [prompter.prompt(PROBLEM)], 20))

    save_tiny_model(tmp_path)
    before = rollout()
    edit_generation_config(
        tmp_path, do_sample=True, top_k=1, repetition_penalty=9.0, temperature=0.1
    )
    assert rollout() == before


def test_unusable_models_and_devices_are_explained(tmp_path):
    with pytest.raises(StratagemError, match="no model folder"):
        load_prompter(str(tmp_path / "absent"), PromptFormat(), CPU)
    with pytest.raises(StratagemError, match="Cannot load the model"):
        load_prompter(str(tmp_path), PromptFormat(), CPU)
    with pytest.raises(StratagemError, match=r"Choose from: .*cpu"):
        EngineConfig(device="tpu").torch_device()


def test_a_problem_without_an_answer_gets_no_box_and_no_cue():
    slogan = Problem(id="1", question="Write a slogan for shop 4.")
    prompter = tiny_prompter()
    unchecked = prompter.without_answers()
    assert unchecked.messages(slogan) == [{"role": "user", "content": slogan.question}]
    assert unchecked.cue(slogan)[0] == ""
    assert "boxed" in prompter.prompt(slogan).text and "boxed" in prompter.cue(slogan)[0]


@pytest.mark.parametrize(
    ("stated", "instruction", "cue"),
    [
        ({"instruction": "Be brief."}, "Be brief.", ""),
        ({"answer_cue": "Slogan:"}, "", "Slogan:"),
        ({"instruction": "Use \\boxed{}."}, "Use \\boxed{}.", PromptFormat().answer_cue),
    ],
)
def test_without_answers_the_users_own_instruction_and_cue_stay(stated, instruction, cue):
    format = PromptFormat(**stated).without_answers()
    assert (format.instruction, format.answer_cue) == (instruction, cue)


def test_changed_chat_options_reach_the_template_of_the_copy_only():
    prompter = Prompter(tiny_tokenizer("{{ mood }}" + CHAT_TEMPLATE), PromptFormat(), 512)
    plain = prompter.prompt(PROBLEM).text
    assert prompter.but(chat_options={"mood": "Calm."}).prompt(PROBLEM).text == f"Calm.{plain}"
    assert prompter.prompt(PROBLEM).text == plain
