import logging
from dataclasses import replace

import pytest
import torch

from stratagem.core.errors import StratagemError
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.data.generators.arithmetic import generate
from stratagem.methods.e2c.examples import PlanExample, teach_plan
from stratagem.methods.e2c.mixture import count_full_sft_tokens, draw_base_examples
from stratagem.models.devices import EngineConfig
from stratagem.models.loading import load_prompter
from stratagem.stages.base import StageContext
from stratagem.stages.sft import SFTExample, SFTLoop, SFTStage
from stratagem.trainer.config import SFTConfig
from stratagem.verifiers import Grader
from tests.support import CHAT_TEMPLATE, SMOL, tiny_model, tiny_prompter, tiny_tokenizer

PROBLEMS = generate(count=6)
EXAMPLE = PlanExample.of(PROBLEMS[0])
WHOLE = f"<EXPLORATION>{EXAMPLE.plan}</EXPLORATION><EXECUTION>{EXAMPLE.execution}</EXECUTION>"


def labels(prompter, target):
    return prompter.decode(SFTExample(PROBLEMS[0], target).sample(prompter).target_ids)


def test_labels_hold_the_whole_plan_and_execution_and_the_end_of_the_turn():
    prompter = load_prompter(SMOL, PromptFormat(), EngineConfig())
    assert labels(prompter, "plans") == WHOLE + "<|im_end|>"
    assert teach_plan(PROBLEMS[0], prompter).spans[0] == prompter.prompt(PROBLEMS[0])


def test_a_template_that_strips_reasoning_and_writes_the_first_tag_takes_nothing_away():
    template = CHAT_TEMPLATE.replace("m.content", "m.content.split('</EXPLORATION>')[-1]")
    template = template.replace("assistant\n{% endif", "assistant\n<EXPLORATION>{% endif")
    prompter = Prompter(tiny_tokenizer(template), PromptFormat(), 512)
    assert "<EXPLORATION>" + labels(prompter, "plans") == WHOLE + "<end>"


def test_with_pad_equal_to_eos_the_closing_token_has_a_label():
    prompter = Prompter(tiny_tokenizer(None), PromptFormat(), 512)
    assert prompter.tokenizer.pad_token == "<eos>"
    assert labels(prompter, "solutions") == PROBLEMS[0].solution + "<eos>"


def test_a_plan_alone_opens_the_execution_and_does_not_end_the_turn():
    assert labels(tiny_prompter(), "plans_only") == WHOLE[: WHOLE.index("<EXECUTION>") + 11]


def test_examples_without_a_label_or_too_long_are_dropped_and_counted(caplog):
    long = replace(PROBLEMS[1], question="Ada " * 600)
    problems = [
        PROBLEMS[0],
        long,
        replace(PROBLEMS[2], columns={"plan": "1. Add.", "execution": ""}),
    ]
    with caplog.at_level(logging.WARNING):
        kept, dropped = SFTStage()._usable(problems, "plans", tiny_prompter(), "my set")
    assert (len(kept), dropped) == (1, {"too_long": 1, "no_label": 1})
    assert "1 are longer than 512" in caplog.text
    with pytest.raises(StratagemError, match=r"None of the 3 .* longer than 20 tokens"):
        SFTStage(max_length=20)._usable(problems, "plans", tiny_prompter(), "my set")


@pytest.mark.parametrize(("new", "alpha", "mixed"), [(90, 0.1, 10), (5, 0.5, 5), (2, 0.1, 1)])
def test_alpha_is_a_share_of_the_mixture(new, alpha, mixed):
    found = draw_base_examples(new, range(6), alpha, seed=0)
    assert (len(found), len(set(found))) == (mixed, min(mixed, 6))


def test_full_sfts_tokens_are_counted_beside_the_plans():
    prompter = tiny_prompter()
    whole = SFTExample(PROBLEMS[0], "plans").sample(prompter)
    assert count_full_sft_tokens(PROBLEMS[:1], prompter) == len(whole.target_ids)


@pytest.mark.parametrize("micro_batch_tokens", [1, 4096])
def test_the_loss_and_its_gradient_are_transformers_own(tmp_path, micro_batch_tokens):
    prompter, model = tiny_prompter(), tiny_model()
    taught = [SFTExample(problem, "plans") for problem in PROBLEMS]
    total = count = 0
    for problem in PROBLEMS:
        prompt, *reply = teach_plan(problem, prompter).spans
        ids = [token for span in reply for token in span.ids]
        marked = torch.tensor([[-100] * len(prompt.ids) + ids])
        total += model(torch.tensor([[*prompt.ids, *ids]]), labels=marked).loss * len(ids)
        count += len(ids)
    norm = torch.cat(
        [g.flatten() for g in torch.autograd.grad(total / count, model.parameters())]
    ).norm()

    setup = StageContext(
        prompter, Grader(), EngineConfig(device="cpu", dtype="float32"), tmp_path, 0
    )
    loop = SFTLoop(tiny_model(), taught, SFTConfig(micro_batch_tokens=micro_batch_tokens), setup)
    metrics, _ = loop.step(taught, 1, 0.0)
    assert metrics["tokens"]["trained"] == count
    assert [metrics["loss"], metrics["grad_norm"]] == pytest.approx(
        [total.item() / count, norm.item()], rel=1e-4
    )
