import asyncio
from dataclasses import replace
from itertools import pairwise

import pytest

from stratagem.core.problem import Problem
from stratagem.core.training import TrainingSample
from stratagem.core.trajectory import Span, context_ids
from stratagem.methods.plain import Plain
from stratagem.methods.templaterl.actions import DEFAULT_ACTIONS, Action
from stratagem.methods.templaterl.library import Library, Template
from stratagem.methods.templaterl.pcc import PCCEstimator, count_conditions
from stratagem.methods.templaterl.rollout import GuidanceConfig, TemplateRL
from stratagem.methods.writer import Writer, declared_answer
from tests.support import Scripted, gap, sampler_for, tiny_model, tiny_prompter, together

PROBLEM = Problem(
    id="1", question="Ada has 3 apples and buys 4 more. How many has she?", answer="7"
)
ACTIONS = {name: action.but(max_tokens=6) for name, action in DEFAULT_ACTIONS.items()}
LIBRARY = Library(
    actions=ACTIONS,
    templates=[
        Template(actions=["CoT"], pcc=9),
        Template(actions=["SA", "OST", "SR"], pcc=2),
        Template(actions=["DC", "CoT"], pcc=3),
    ],
)


def writer_over(sampler):
    return Writer(sampler, sampler.prompter, temperature=0.8)


def guided(sampler, **config):
    return TemplateRL(writer_over(sampler), LIBRARY, GuidanceConfig(**config))


def answering(context, params):
    return "7}$" if context[-1].role == "cue" else " has more"


def roles(trajectory):
    return [span.role for span in trajectory.spans]


def test_a_group_is_split_evenly_over_the_nearest_templates():
    method = guided(Scripted(answering))
    group = together(*(method.rollout(PROBLEM, index, index) for index in range(6)))
    assert [each.template for each in group] == ["SA>OST>SR", "DC>CoT"] * 3
    assert roles(group[1]) == ["prompt", "action", "step", "action", "step", "cue", "answer"]
    assert [span.action for span in group[1].spans[1:5]] == ["DC", "DC", "CoT", "CoT"]
    assert declared_answer(group[1]) == "7"


def test_a_declared_answer_needs_no_cue():
    method = Plain(writer_over(Scripted(lambda *_: r"So \boxed{7}.")))
    assert roles(asyncio.run(method.rollout(PROBLEM, 0, 0))) == ["prompt", "step"]


def test_guided_and_plain_rollouts_get_the_same_cap_and_cue():
    prompter = tiny_prompter(max_tokens=9, answer_tokens=2)
    sampler = Scripted(lambda *_: " has" * 50, prompter)
    methods = [guided(sampler), Plain(writer_over(sampler))]
    for rollout in together(*(method.rollout(PROBLEM, 0, 0) for method in methods)):
        assert rollout.sampled_tokens == 9 + 2
        assert rollout.spans[-2].text == prompter.format.answer_cue
        assert rollout.truncated


def test_later_steps_continue_the_sampled_ids_even_when_text_would_encode_otherwise():
    prompter = tiny_prompter()
    letters = tuple(prompter.inject(letter, "step").ids[0] for letter in " has")
    assert letters != prompter.inject(" has", "step").ids

    class Spelling(Scripted):
        async def sample(self, context, params):
            span = await super().sample(context, params)
            return replace(span, ids=letters, text=" has", logprobs=(-1.0,) * 4)

    sampler = Spelling(answering)
    rollout = asyncio.run(guided(sampler).rollout(PROBLEM, 0, 0))
    contexts = [context_ids(context) for context, _ in sampler.calls]
    for earlier, later in pairwise(contexts):
        assert later[: len(earlier) + 4] == earlier + letters
    row = TrainingSample.of(rollout.spans, pg=1.0)
    assert tuple(row.input_ids) == context_ids(rollout.spans)[:-1]
    assert tuple(row.target_ids) == letters * 4


def test_action_prompts_are_trained_on_request_and_cues_never():
    method = guided(Scripted(answering), train_action_prompts=True)
    spans = asyncio.run(method.rollout(PROBLEM, 0, 0)).spans
    assert {span.role for span in spans if span.weight} == {"action", "step", "answer"}


def test_an_end_of_turn_ends_the_step_and_is_trained_though_it_is_the_pad_token():
    class Ending(Scripted):
        async def sample(self, context, params):
            sampled = {"weight": 1.0, "logprobs": (-1.0, -1.0), "finish": "eos"}
            return Span(role="step", ids=(70, 1), text="So", **sampled)

    assert tiny_prompter().tokenizer.pad_token_id == 1
    rollout = asyncio.run(guided(Ending(None)).rollout(PROBLEM, 0, 0))
    row = TrainingSample.of(rollout.spans, pg=1.0)
    assert roles(rollout).count("step") == 3
    assert row.target_ids == [70, 1] * 4
    assert 1 not in row.input_ids
    assert [row.input_ids[at] for at in row.positions[1::2]] == [70] * 4


def test_every_step_of_every_rollout_has_its_own_seed():
    sampler = Scripted(answering)
    together(*(guided(sampler).rollout(PROBLEM, 0, seed) for seed in range(5)))
    assert len({params.seed for _, params in sampler.calls}) == len(sampler.calls) == 20


def test_the_answer_step_has_no_stop_that_reasoning_could_trip():
    sampler = Scripted(answering)
    asyncio.run(Plain(writer_over(sampler)).rollout(PROBLEM, 0, 0))
    assert [params.stop for _, params in sampler.calls] == [(), ("}$",)]
    assert DEFAULT_ACTIONS["CoT"].stop == ()


def test_running_out_of_context_truncates_one_rollout_and_the_batch_goes_on():
    model, prompter = (
        tiny_model(),
        tiny_prompter(context_length=200, instruction="", answer_tokens=3),
    )
    method = guided(sampler_for(model, prompter))
    long = replace(PROBLEM, question=PROBLEM.question + " ada" * 36)
    cut, whole = together(method.rollout(long, 0, 0), method.rollout(PROBLEM, 0, 0))
    assert cut.truncated
    assert 0 < roles(cut).count("step") < roles(whole).count("step") == 3
    assert len(context_ids(cut.spans)) <= 200
    assert gap(model, whole.spans[:-1], whole.spans[-1]) < 1e-4


def test_an_action_may_have_no_prompt():
    library = Library(actions={"go": Action(prompt="")}, templates=[{"actions": ["go"], "pcc": 1}])
    method = TemplateRL(writer_over(Scripted(answering)), library, GuidanceConfig())
    assert roles(asyncio.run(method.rollout(PROBLEM, 1, 0))) == ["prompt", "step", "cue", "answer"]


@pytest.mark.parametrize(
    ("question", "count"),
    [
        (PROBLEM.question, 2),
        ("A pen costs $2.50 and a book costs $1,000. What do three pens cost?", 3),
        ("Let $x + y = 3$ and $xy = 2$. The roots are real. Find the larger.", 3),
        ("What is the capital of France?", 0),
    ],
)
def test_the_lexical_count_of_conditions(question, count):
    assert count_conditions(question) == count


@pytest.mark.parametrize(
    ("reply", "count", "unparsed"),
    [
        (" 5.", 5, 0),
        (" **4**", 4, 0),
        (" six,", 6, 0),
        (" a lot", 2, 1),
        (" 3.5", 2, 1),
        (" 120", 2, 1),
    ],
)
def test_the_model_is_asked_once_and_unusable_replies_are_counted(reply, count, unparsed):
    sampler, complexity = Scripted(lambda *_: reply), PCCEstimator("model")
    counts = together(*(complexity.of(PROBLEM, writer_over(sampler)) for _ in range(4)))
    assert (counts, complexity.unparsed, len(sampler.calls)) == ([count] * 4, unparsed, 1)


def test_queries_use_the_estimator_that_built_the_library():
    def reply(context, params):
        return " 9" if "conditions" in context[-1].text else answering(context, params)

    method = TemplateRL(writer_over(Scripted(reply)), LIBRARY.but(pcc="model"), GuidanceConfig())
    assert asyncio.run(method.rollout(PROBLEM, 0, 0)).template == "CoT"
