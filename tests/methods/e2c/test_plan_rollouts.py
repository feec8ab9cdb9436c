import asyncio

import pytest
import torch

from stratagem.core.plan_tags import TAGS, knows_plans
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.core.training import TrainingSample
from stratagem.methods.e2c.rewards import PLAN_REWARDS
from stratagem.methods.e2c.rollout import ExploreExecute, PlanConfig
from stratagem.methods.writer import Writer
from stratagem.models.devices import EngineConfig
from stratagem.models.loading import load_model, load_prompter
from stratagem.models.tag_tokens import add_tag_tokens
from stratagem.rl.rewards import assign_rewards, load_rewards
from stratagem.rl.rollouts import sample_groups
from stratagem.stages.rl_loop import RLConfig
from stratagem.verifiers import Grader
from tests.support import (
    CHAT_TEMPLATE,
    SMOL,
    Scripted,
    plain_logprobs,
    sampler_for,
    tiny_model,
    tiny_prompter,
    tiny_tokenizer,
)
from tests.trainer.batches import CAP, gradient_of, master_gradient, relative_error, trainer_for

PROBLEM = Problem(id="1", question="Ada has 700 apples.", answer="3")
IDEAL = {
    "plan": "1. Add.\n2. Halve.</EXPLORATION>",
    "execution": "1. Add.\n2. Halve.\n\\boxed{3}</EXECUTION>",
}
ALL_REWARDS = ["answer", "length", "instruction", "adherent_answer", "working_in_plan"]


def scored(replies, prompter=None, **config):
    sampler = Scripted(lambda _, params: replies.get(params.role, "9}$"), prompter)
    method = ExploreExecute(Writer(sampler, sampler.prompter, 1.3), PlanConfig(weight=2))
    groups = asyncio.run(sample_groups(method, Grader(), {0: PROBLEM}, 1, 0))
    rewards = load_rewards(RLConfig(rewards=ALL_REWARDS, **config), sampler.prompter, PLAN_REWARDS)
    assign_rewards(groups[0], rewards)
    return groups[0][0]


def real_prompter():
    return load_prompter(SMOL, PromptFormat(), EngineConfig())


def prefilling_prompter():
    template = CHAT_TEMPLATE.replace("assistant\n{% endif", "assistant\n<EXPLORATION>{% endif")
    return Prompter(tiny_tokenizer(template), PromptFormat(), 512)


@pytest.mark.parametrize("prompter", [real_prompter, prefilling_prompter])
def test_an_ideal_completion_earns_the_full_reward_under_the_real_template(prompter):
    rollout = scored(IDEAL, prompter())
    assert rollout.rewards == dict.fromkeys(ALL_REWARDS, 0) | {"answer": 1, "adherent_answer": 1}
    assert "".join(span.text for span in rollout.trajectory.spans).count("<EXPLORATION>") == 1


def test_straying_from_the_plan_costs_reward():
    rewards = scored(IDEAL | {"execution": "1. Add.\n2. Guess.\n\\boxed{3}"}).rewards
    assert (rewards["instruction"], rewards["adherent_answer"]) == (pytest.approx(-0.05), 0.5)


@pytest.mark.parametrize(
    ("steps", "reward"),
    [
        ("1. Add.\n2 + 4 = 6\n2. Halve.", -1),
        ("1. Add.\n2. Halve.\n\\boxed{3}", -1),
        ("1. Multiply by 1000.\n2. Use A = b * h.", 0),
    ],
)
def test_working_costs_reward_in_the_plan_and_not_in_the_execution(steps, reward):
    replies = {"plan": f"{steps}</EXPLORATION>", "execution": "2 + 4 = 6\n" + IDEAL["execution"]}
    assert scored(replies).rewards["working_in_plan"] == reward


@pytest.mark.parametrize(("excess", "reward"), [(-1, 0), (0, 0), (2, -0.25), (8, -1), (20, -1)])
def test_the_length_reward_falls_over_its_buffer(excess, reward):
    valid = scored(IDEAL).trajectory.sampled_tokens - excess
    assert scored(IDEAL, length_valid=valid, length_buffer=8).rewards["length"] == reward


def test_a_response_without_a_boundary_has_weight_one_and_no_adherence():
    rollout = scored({"plan": "1. Add.\n1. Add.\n\\boxed{3}"})
    assert {span.weight for span in rollout.trajectory.spans if span.sampled} == {1}
    assert (rollout.rewards["answer"], rollout.rewards["instruction"]) == (1, -0.1)


@pytest.mark.parametrize("weight", [1, 2, 0])
def test_lambda_scales_plan_tokens_only_and_each_span_is_scored_at_its_temperature(
    plan_run, weight
):
    engine = EngineConfig(device="cpu", dtype="float32")
    folder = str(plan_run / "sft" / "model")
    model, prompter = (
        load_model(folder, engine),
        load_prompter(folder, PromptFormat(instruction=""), engine),
    )
    config = PlanConfig(weight=weight, execution_temperature=0.7)
    method = ExploreExecute(Writer(sampler_for(model, prompter), prompter, 1.1), config)
    spans = (trajectory := asyncio.run(method.rollout(PROBLEM, 0, 1))).spans
    assert [(s.role, s.temperature) for s in spans if s.sampled] == [
        ("plan", 1.1),
        ("execution", 0.7),
    ]

    plan, execution = (
        gradient_of(
            -plain_logprobs(model, spans[:at], span, prompter.vocabulary).sum() / CAP, model
        )
        for at, span in enumerate(spans)
        if span.sampled
    )
    trainer = trainer_for(model)
    trainer.policy.logprob_model.head.vocabulary = prompter.vocabulary
    sums = trainer.backward(trainer.prepare([TrainingSample.of(trajectory.spans, pg=1.0)]))
    assert relative_error(master_gradient(trainer), weight * plan + execution) < 1e-3
    assert sums["gap"] / sums["sampled"] < 1e-4
    assert min(plan.norm(), execution.norm()) > 0


@pytest.mark.parametrize(("temperature", "executions"), [(0, 2), (0.5, 8)])
def test_a_greedy_execution_is_shared_by_copies_of_its_plan_and_not_trained(
    temperature, executions
):
    asked = []

    def reply(_, params):
        asked.append(params.role)
        plans = ["1. Add.</EXPLORATION>", "1. Halve.</EXPLORATION>"]
        return plans[asked.count("plan") % 2] if params.role == "plan" else IDEAL["execution"]

    sampler = Scripted(reply)
    config = PlanConfig(weight=2, execution_temperature=temperature)
    method = ExploreExecute(Writer(sampler, sampler.prompter, 1.3), config)
    [group] = asyncio.run(sample_groups(method, Grader(), {0: PROBLEM}, 8, 0))
    assert (asked.count("plan"), asked.count("execution")) == (8, executions)
    for rollout in group:
        weights = {span.role: span.weight for span in rollout.trajectory.spans if span.sampled}
        assert weights == {"plan": 2, "execution": bool(temperature)}
        assert rollout.verdict.correct


@pytest.mark.parametrize("rows", [420, 512])
@pytest.mark.parametrize("tied", [True, False])
def test_tags_become_tokens_that_start_from_their_spelling(rows, tied):
    model, tokenizer = tiny_model(vocab_size=rows, tie_word_embeddings=tied), tiny_tokenizer()
    ids, pieces = torch.tensor([[5, 6, 7]]), tokenizer.encode(TAGS[2])
    before = model(ids).logits[..., :420]
    add_tag_tokens(model, tokenizer, TAGS)
    [token] = tokenizer.encode(TAGS[2])
    assert torch.allclose(model(ids).logits[..., :420], before, atol=1e-5)
    for table in (model.get_input_embeddings().weight, model.lm_head.weight):
        assert len(table) == max(rows, 424)
        offsets = table - table[:420].mean(0)
        assert torch.cosine_similarity(offsets[token], offsets[pieces].mean(0), dim=0) > 0.999
        # Some hidden state makes it the likeliest token, which none would at its pieces' mean.
        assert (table @ offsets[token])[[token, *pieces]].argmax() == 0


def test_a_tokenizer_that_holds_the_tags_works_as_it_is():
    model, tokenizer = tiny_model(vocab_size=424), tiny_tokenizer()
    tokenizer.add_special_tokens({"extra_special_tokens": sorted(TAGS)})
    weights = model.lm_head.weight.clone()
    add_tag_tokens(model, tokenizer, TAGS)
    prompter = Prompter(tokenizer, PromptFormat(), 512)
    assert torch.equal(model.lm_head.weight, weights)
    assert (knows_plans(prompter), knows_plans(tiny_prompter())) == (True, False)
    rollout = scored(IDEAL | {"plan": "1. Add.\n2. Halve.<EXECUTION>"}, prompter)
    assert rollout.rewards["adherent_answer"] == 1
    assert rollout.trajectory.response.count("<EXECUTION>") == 1
