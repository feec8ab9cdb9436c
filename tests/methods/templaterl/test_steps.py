"""Where a guided step ends, and what the answer cue keeps."""

import asyncio
from dataclasses import replace

import pytest

from stratagem.core.prompts import PromptFormat
from stratagem.core.training import TrainingSample
from stratagem.core.trajectory import Span
from stratagem.methods.templaterl.actions import Action, act
from stratagem.methods.writer import Writer, final_answer
from stratagem.models.devices import EngineConfig
from stratagem.models.loading import load_model, load_prompter
from stratagem.rl.imitation import imitate
from tests.methods.templaterl.test_rollouts import PROBLEM
from tests.support import SMOL, Scripted, sampler_for, tiny_prompter


class Reciting:
    """Says a text character by character, and then ends its turn."""

    def __init__(self, text):
        self.text, self.prompter = text, tiny_prompter()

    async def sample(self, context, params):
        left = self.text[sum(len(span.text) for span in context if span.sampled) :]
        said, finish = "", "eos"
        for letter in left:
            said += letter
            if said.endswith(params.stop) or len(said) == params.max_tokens:
                finish = "stop" if said.endswith(params.stop) else "length"
                break
        ids = (9,) * (len(said) + (finish == "eos"))
        return Span(role="step", ids=ids, text=said, logprobs=(-1.0,) * len(ids), finish=finish)


@pytest.mark.parametrize(
    ("text", "action", "response"),
    [
        (" 12,345.6 plums", {"max_tokens": 2}, "So 12,345.6"),
        (" 12 plums", {"max_tokens": 3}, "So 12"),
        (" 3.5. Then", {"stop": ["."]}, "So 3.5."),
        (" 3/4 of it", {"max_tokens": 3}, "So 3/4"),
        ("\n\n7 plums\nThen", {"stop": ["\n"]}, "So\n\n7 plums\n"),
        ("", {}, ""),
        ("\n", {"stop": ["\n"]}, ""),
    ],
)
def test_a_step_is_never_empty_or_cut_inside_a_number(text, action, response):
    sampler = Reciting(text)
    writer = Writer(sampler, sampler.prompter, 1.0)
    done = asyncio.run(act(writer, writer.start(PROBLEM), "A", Action(prompt="So", **action), 0))
    assert done.response == response
    assert [span.role for span in done.spans[1:]] == ["action", "step"] * bool(response)
    assert all(len(span.ids) == len(span.logprobs) for span in done.spans if span.sampled)


def test_a_real_model_keeps_its_minus_sign_after_the_cue():
    engine, format = EngineConfig(device="cpu"), PromptFormat(instruction="", answer_tokens=6)
    prompter = load_prompter(SMOL, format, engine)
    writer = Writer(sampler_for(load_model(SMOL, engine), prompter), prompter, 0.0)
    for work, answer in [("3 - 10 = -7", "-7"), ("10 - 3 = 7", "7")]:
        begun = writer.start(replace(PROBLEM, question=f"What is {work.partition(' =')[0]}?"))
        done = asyncio.run(writer.answer(begun.extended(prompter.inject(work, "action")), 0))
        assert final_answer(done) == answer


def test_a_model_that_does_not_open_the_box_gets_the_whole_cue():
    prompter = tiny_prompter()
    prompter.tokenizer.add_tokens(["{-"])
    for replies, cue_end in [(["{-7}$"], "boxed"), ([" 7", "-7}$"], "boxed{")]:
        writer = Writer(Scripted(lambda *_, r=replies: r.pop(0), prompter), prompter, 1.0)
        done = asyncio.run(writer.answer(writer.start(PROBLEM), 0))
        assert done.spans[1].text.endswith(cue_end)
        assert final_answer(done) == "-7"


def test_imitation_teaches_a_guided_rollout_and_no_end_of_turn_inside_it():
    def sampled(role, ids, finish):
        return Span(role=role, ids=ids, weight=1, logprobs=(-1.0,) * len(ids), finish=finish)

    spans = [
        *(Span(role="prompt", ids=(5, 6)), Span(role="cue", ids=(7,))),
        *(Span(role="action", ids=(10, 11)), sampled("step", (20, 1), "eos")),
        *(Span(role="cue", ids=(30,)), sampled("answer", (40, 1), "eos")),
    ]
    taught = imitate(spans, 2, None, pg=0.5)
    assert list(zip(taught.target_ids, *map(taught.weights.get, ("pg", "ce")), strict=True)) == [
        *((10, 0, 2), (11, 0, 2), (20, 0.5, 2), (30, 0, 2), (40, 0.5, 2), (1, 0.5, 2))
    ]
    assert taught.positions == [2, 3, 4, 5, 6, 7]
    assert TrainingSample.of(spans, pg=0.5).target_ids == [20, 1, 40, 1]
    assert imitate([*spans[:2], *spans[3:]], 2, None, pg=0.5).target_ids == [20, 30, 40, 1]
