import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from stratagem.engines.embedded.token_sampling import _mix, draw_nucleus
from stratagem.models.logits import scale_logits
from tests.support import injected, sample, sampler_for, tiny_model, together


@pytest.mark.parametrize("top_p", [1.0, 0.95, 0.5, 0.01])
def test_draws_follow_the_sorted_definition_of_top_p(top_p):
    torch.manual_seed(0)
    probs, draws = (torch.randn(600) * 1.2).softmax(-1), 30_000
    ordered, order = probs.sort(descending=True)
    nucleus = order[ordered.cumsum(0) - ordered < top_p]
    keys = _mix(np.arange(draws, dtype=np.uint64))
    tokens = draw_nucleus(probs.expand(draws, -1).clone(), torch.full((draws,), top_p), keys)
    counts = tokens.bincount(minlength=600)[nucleus].double()
    assert counts.sum() == draws
    if len(nucleus) > 1:
        expected = probs[nucleus].double()
        assert chisquare(counts, expected / expected.sum() * draws).pvalue > 0.001


@torch.no_grad()
def test_entropy_is_that_of_the_tempered_distribution():
    model = tiny_model()
    [span] = together(sample(sampler_for(model), [injected(5, 6)], 1, temperature=0.7, top_p=0.5))
    logits = model(torch.tensor([[5, 6]])).logits[0, -1] / 0.7
    expected = torch.distributions.Categorical(logits=logits).entropy().item()
    assert span.entropy == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("temperature", [0, 0.5])
@torch.no_grad()
def test_logits_that_lie_far_apart_give_exact_figures_and_no_subnormals(temperature):
    model = tiny_model()
    model.lm_head.weight *= 40
    [span] = together(sample(sampler_for(model), [injected(5, 6)], 1, temperature=temperature))
    logits = model(torch.tensor([[5, 6]])).logits[0, -1:]
    exact = torch.distributions.Categorical(logits=logits[0].double() / (temperature or 1))
    assert exact.probs.min() < 1e-45
    assert span.logprobs[0] == pytest.approx(exact.logits[span.ids[0]].item(), abs=1e-4)
    assert span.entropy == pytest.approx(exact.entropy().item(), abs=1e-4)
    assert scale_logits(logits, torch.ones(1, 1)).softmax(-1).min() > torch.finfo().tiny
