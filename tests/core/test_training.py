"""Who wrote a span decides whether it is trained on and graded."""

import asyncio
from dataclasses import replace

import pytest
import torch

from stratagem.core.problem import Problem
from stratagem.core.training import TrainingSample
from stratagem.core.trajectory import Span, Trajectory, context_ids
from stratagem.methods.rollouts import roll_out
from stratagem.rl.imitation import imitate
from stratagem.trainer.logprob_model import LogprobModel
from stratagem.verifiers import Grader
from tests.support import injected, plain_logprobs, tiny_model
from tests.trainer.batches import trainer_for

END = 3


def sampled(*ids, text="", finish="eos"):
    logprobs = (-1.0,) * len(ids)
    return Span(role="step", ids=ids, text=text, weight=1.0, logprobs=logprobs, finish=finish)


OBSERVED = Span(role="observation", ids=(30, 31), text="\\boxed{9}", weight=1.0)
EPISODE = (injected(5, 6), sampled(20, END, text="Look."), OBSERVED, sampled(40, END, text="Hm."))


def test_each_span_has_an_author():
    spans = (*EPISODE[:3], Span(role="action", ids=(7,)), Span(role="cue", ids=(8,)))
    assert [span.author for span in spans] == [
        *("environment", "policy", "environment", "guidance", "guidance")
    ]


@pytest.mark.parametrize(
    "flatten",
    [
        lambda spans: TrainingSample.of(spans, pg=1.0, kl=0.1),
        lambda spans: TrainingSample.of(spans, ce=1.0),
        lambda spans: TrainingSample.of(spans, ce=[1.0] * 4),
        lambda spans: imitate(spans, 1.0, END),
    ],
    ids=["RL", "SFT", "SFT on every span", "imitation"],
)
def test_an_observation_is_read_and_never_trained_and_the_end_of_turn_before_it_is_both(flatten):
    sample = flatten(EPISODE)
    assert sample.input_ids == [5, 6, 20, END, 30, 31, 40]
    assert (sample.target_ids, sample.positions) == ([20, END, 40, END], [1, 2, 5, 6])


def test_an_end_of_turn_leaves_the_context_only_where_we_go_on_with_the_reply():
    assert context_ids(EPISODE[:3]) == (5, 6, 20, END, 30, 31)
    assert context_ids((*EPISODE[:2], Span(role="cue", ids=(8,)))) == (5, 6, 20, 8)


@pytest.mark.parametrize(("last", "status"), [("Hm.", "no_answer"), ("\\boxed{9}", "correct")])
def test_an_observation_is_not_graded(last, status):
    problem = Problem(id="1", question="?", answer="9")
    written = Trajectory(problem, (*EPISODE[:3], sampled(40, END, text=last)))
    assert (written.response, written.sampled_tokens) == (f"Look.{last}", 4)
    assert asyncio.run(roll_out(problem, written, Grader())).verdict.status == status


@pytest.mark.parametrize("bare", [injected(5), injected(5, 9, 8, 7, 6, 11)])
def test_a_sample_that_is_moved_onto_another_prompt_is_scored_after_that_one(bare):
    guided = (injected(5, 6, 7), Span(role="action", ids=(10,)), sampled(20, 21, END))
    before = TrainingSample.of(guided, pg=0.5, ce=0.25)
    moved, direct = (
        before.with_prompt(bare),
        TrainingSample.of((bare, *guided[1:]), pg=0.5, ce=0.25),
    )
    assert moved == replace(direct, policy_versions=moved.policy_versions)
    assert before == TrainingSample.of(guided, pg=0.5, ce=0.25)
    model = tiny_model()
    expected = plain_logprobs(model, (bare, guided[1]), guided[2]).tolist()
    assert LogprobModel(model, 420).logprobs([moved]) == [pytest.approx(expected, abs=1e-4)]


def test_a_policy_gradient_on_another_prompt_is_weighted_by_importance():
    model, guided, bare = tiny_model(), injected(5, 6, 7), injected(9, 8)
    with torch.no_grad():
        span = replace(sampled(20, finish="length"), policy_version=0)
        drawn, now = (plain_logprobs(model, [each], span).item() for each in (guided, bare))

    def norm(sample):
        trainer = trainer_for(tiny_model(), importance_cap=1e6)
        return trainer.train_step([[sample]], 0)["grad_norm"]

    moved = TrainingSample.of((guided, replace(span, logprobs=(drawn,))), pg=1.0).with_prompt(bare)
    own = TrainingSample.of((bare, replace(span, logprobs=(now,))), pg=1.0)
    assert abs(now - drawn) > 0.1
    assert norm(moved) == pytest.approx(
        torch.tensor(now - drawn).exp().item() * norm(own), rel=1e-3
    )
