import asyncio
from dataclasses import replace

import pytest
import torch

from stratagem.core.errors import StratagemError
from stratagem.core.sampler import SamplingParams
from stratagem.core.trajectory import context_ids
from stratagem.engines.embedded import engine as sampler_module
from tests.support import gap, injected, sample, sampler_for, tiny_model, tiny_prompter, together

CONTEXT = [injected(*range(10, 50))]
ENGINES = ["llama", "stablelm"]


def saying(monkeypatch, architecture, ids, prompter=None, **changes):
    """A real engine whose logits are bent towards `ids`."""
    choose = sampler_module.choose_tokens

    def bent(logits, requests):
        logits = logits.clone()
        for row, request in enumerate(requests):
            logits[row, ids[len(request.ids)]] += 100
        choose(logits, requests)

    monkeypatch.setattr(sampler_module, "choose_tokens", bent)
    return sampler_for(tiny_model(architecture, **changes), prompter)


@pytest.mark.parametrize("temperature", [0, 0.3, 1])
def test_whatever_rollouts_have_in_common_is_computed_once(temperature):
    model = tiny_model()
    sampler = sampler_for(model)
    spans = together(*(sample(sampler, CONTEXT, 8, n, temperature=temperature) for n in range(16)))
    histories = {span.ids[:length] for span in spans for length in range(len(span.ids))}
    assert sampler.decoder.computed_tokens == 39 + len(histories)
    assert max(gap(model, CONTEXT, span) for span in spans) < 1e-4


def test_rollouts_that_share_their_tokens_keep_their_own_caps():
    sampler = sampler_for(tiny_model())
    spans = together(*(sample(sampler, CONTEXT, cap, temperature=0) for cap in (2, 9, 5)))
    assert [span.ids for span in spans] == [spans[1].ids[:cap] for cap in (2, 9, 5)]


def test_the_cache_survives_between_steps_and_branches():
    sampler = sampler_for(tiny_model())
    [first] = together(sample(sampler, CONTEXT, 20))
    before, context = sampler.decoder.computed_tokens, [*CONTEXT, first, injected(*range(60, 70))]
    together(*(sample(sampler, context, 1, seed) for seed in range(4)))
    # The first step's last token and nine injected ones run once, and the tenth for all branches.
    assert sampler.decoder.computed_tokens - before == 10 + 1


@pytest.mark.parametrize("architecture", ENGINES)
def test_finished_rows_leave_at_once(architecture):
    sampler = sampler_for(tiny_model(architecture))
    spans = together(*(sample(sampler, CONTEXT, cap, temperature=0) for cap in (2, 30)))
    assert [len(span.ids) for span in spans] == [2, 30]
    assert sampler.sampled_tokens == 32


def test_a_seed_alone_decides_a_sample():
    model = tiny_model()
    sampler = sampler_for(model)
    group = together(*(sample(sampler, CONTEXT, seed=seed) for seed in range(8)))
    [alone] = together(sample(sampler_for(model), CONTEXT, seed=5))
    assert len({span.ids for span in group}) == 8
    assert alone.ids == group[5].ids


@pytest.mark.parametrize("architecture", ENGINES)
@pytest.mark.parametrize(
    ("stop", "kept"), [("ha", " has"), ("s 1", " has 1"), ("12 é", " has 12 é")]
)
def test_a_stop_inside_a_token_or_across_several_keeps_the_last_token_whole(
    monkeypatch, architecture, stop, kept
):
    prompter = tiny_prompter()
    ids = prompter.inject(" has 12 é more apples", "step").ids
    assert prompter.decode(ids[:1]) == " has"
    [span] = together(
        sample(saying(monkeypatch, architecture, ids), CONTEXT, len(ids), stop=(stop,))
    )
    assert span.finish == "stop"
    assert span.text.startswith(kept)
    assert stop not in prompter.decode(span.ids[:-1])
    assert span.ids == ids[: len(span.logprobs)]
    assert prompter.decode(context_ids([span])) == span.text
    assert span.text.count(stop) == 1


def test_a_stop_in_the_context_does_not_fire():
    prompter = tiny_prompter()
    context = [prompter.inject("Ada has\n\n", "prompt")]
    [span] = together(sample(sampler_for(tiny_model()), context, 4, temperature=0, stop=("\n\n",)))
    assert (len(span.ids), span.finish) == (4, "length")


@pytest.mark.parametrize("architecture", ENGINES)
@pytest.mark.parametrize("token", ["<eos>", "<end>"])
def test_each_end_token_ends_the_span_and_is_kept_out_of_later_context(
    monkeypatch, architecture, token
):
    end = tiny_prompter().tokenizer.convert_tokens_to_ids(token)
    [span] = together(sample(saying(monkeypatch, architecture, [70, end, 71]), CONTEXT, 3))
    assert (span.ids, span.finish, context_ids([span])) == ((70, end), "eos", (70,))
    assert token not in span.text


@pytest.mark.parametrize("architecture", ENGINES)
def test_a_request_is_capped_by_the_remaining_context(architecture):
    model = tiny_model(architecture, max_position_embeddings=44)
    sampler = sampler_for(model, tiny_prompter(context_length=44))
    contexts = [CONTEXT, [injected(*range(10, 60))], [injected(9)]]
    spans = together(*(sample(sampler, context, 10, temperature=0) for context in contexts))
    assert [(len(s.ids), s.finish) for s in spans] == [(4, "length"), (0, "length"), (10, "length")]


def test_a_cancelled_request_frees_its_row_and_the_others_go_on():
    sampler = sampler_for(tiny_model())

    async def program():
        long = asyncio.ensure_future(sample(sampler, CONTEXT, 400, temperature=0))
        await sample(sampler, CONTEXT, 2)
        long.cancel()
        return await sample(sampler, CONTEXT, 5, temperature=0)

    assert len(asyncio.run(program()).ids) == 5
    assert sampler.sampled_tokens < 15
    assert not sampler.decoder.rows


def test_a_failure_reaches_every_caller_and_the_sampler_recovers():
    model = tiny_model()
    sampler, good = sampler_for(model, max_rows=1), model.model.norm.weight.clone()

    async def attempts():
        calls = (sample(sampler, CONTEXT, seed=seed) for seed in range(3))
        return await asyncio.gather(*calls, return_exceptions=True)

    with torch.no_grad():
        model.model.norm.weight.fill_(float("nan"))
        assert all("not finite" in str(error) for error in asyncio.run(attempts()))
        model.model.norm.weight.copy_(good)
    assert all(span.ids for span in asyncio.run(attempts()))


@pytest.mark.parametrize("change", [{"temperature": -1}, {"top_p": 0}, {"stop": ("",)}])
def test_impossible_settings_are_refused(change):
    with pytest.raises(StratagemError, match="Cannot sample"):
        replace(SamplingParams(max_tokens=1, seed=0), **change)


def test_a_temperature_near_zero_is_greedy_and_fails_no_neighbour():
    sampler = sampler_for(tiny_model())
    cold, greedy = together(*(sample(sampler, CONTEXT, temperature=t) for t in (1e-40, 0)))
    assert cold.ids == greedy.ids
