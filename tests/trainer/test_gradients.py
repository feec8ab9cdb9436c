"""Packing, chunking, skipping and splitting leave the gradient of the formulas as it is."""

import math
from dataclasses import replace

import pytest
import torch

from stratagem.core.training import TrainingSample
from stratagem.models import logits
from stratagem.trainer import accumulation, tree_attention
from stratagem.trainer.head import Head
from stratagem.trainer.losses import LossInputs, kl_penalty, ppo_clip_loss
from tests.support import FAST, GENERAL, injected, tiny_model
from tests.trainer.batches import (
    ADVANTAGES,
    formula,
    gradient,
    gradient_of,
    master_gradient,
    nudged,
    relative_error,
    rollouts,
    rows_of,
    sampled_logprobs,
    trainer_for,
)

CLOSE = 2e-5


def expected_gradient(architecture):
    model = tiny_model(architecture)
    return gradient_of(formula(model, rollouts(architecture), "constant"), model)


@pytest.mark.parametrize("architecture", FAST | GENERAL)
def test_each_architecture_gets_the_plain_gradient(architecture):
    found = gradient(rows_of(rollouts(architecture)), architecture)
    assert relative_error(found, expected_gradient(architecture)) < CLOSE


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gemma3_text"])
def test_long_paths_take_the_fused_kernel_with_the_same_gradient(architecture, monkeypatch):
    monkeypatch.setattr(tree_attention, "_SMALL", 100)
    found = gradient(rows_of(rollouts(architecture)), architecture)
    assert relative_error(found, expected_gradient(architecture)) < CLOSE


@pytest.mark.parametrize("small", [100, 10**6])
@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gemma3_text"])
def test_short_branches_gather_their_stem_once(architecture, small, monkeypatch):
    def find(shortest_stem):
        monkeypatch.setattr(tree_attention, "_SHORTEST_STEM", shortest_stem)
        gathered.clear()
        return gradient(rows_of(branches), architecture), sum(gathered)

    def counted(self, *arguments):
        gathered.append(self.keys.numel())
        return attend(self, *arguments)

    stem, gathered, attend = injected(*range(5, 105)), [], tree_attention._Block.attend
    branches = [replace(each, spans=(stem, *each.spans[1:3])) for each in rollouts(architecture)]
    monkeypatch.setattr(tree_attention, "_SMALL", small)
    monkeypatch.setattr(tree_attention._Block, "attend", counted)
    (bundled, few), (apart, many) = find(96), find(10**6)
    assert relative_error(bundled, apart) < CLOSE
    assert few < many / 2


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("llama", {}),
        ("gemma2", {}),
        ("gemma3_text", {"gradient_checkpointing": True}),
        ("qwen2", {"lora": {"rank": 2, "modules": ["down_proj"]}}),
    ],
)
def test_a_prompt_that_micro_batches_share_is_computed_once(architecture, changes):
    stems = [injected(*range(5, 105))] * 5 + [injected(*range(30, 80))] * 2 + [injected(9)]
    pairs = zip(stems, rollouts(architecture), strict=True)
    rows = rows_of([replace(each, spans=(stem, *each.spans)) for stem, each in pairs])
    found = []
    for budget in (10_000, 40):
        trainer = trainer_for(tiny_model(architecture), micro_batch_tokens=budget, **changes)
        trainer.backward(trainer.prepare(rows))
        computed = trainer.policy.logprob_model.computed_tokens
        logprobs = torch.tensor([p for row in trainer.policy.logprobs(rows) for p in row])
        found.append((master_gradient(trainer), logprobs, computed))
    (whole, whole_logprobs, fewest), (split, logprobs, computed) = found
    assert relative_error(split, whole) < CLOSE
    assert relative_error(logprobs, whole_logprobs) < CLOSE
    assert computed < fewest + 50


@pytest.mark.parametrize("architecture", ["llama", "stablelm"])
def test_gradient_checkpointing_recomputes_and_changes_nothing(architecture):
    trainer, calls = trainer_for(tiny_model(architecture), gradient_checkpointing=True), []
    mlp = next(
        m
        for name, m in trainer.policy.logprob_model.model.named_modules()
        if name.endswith("0.mlp")
    )
    mlp.register_forward_pre_hook(lambda *_: calls.append(1))
    trainer.backward(trainer.prepare(rows_of(rollouts(architecture))))
    assert len(calls) == 2
    assert relative_error(master_gradient(trainer), expected_gradient(architecture)) < CLOSE


@pytest.mark.parametrize("normalizer", ["constant", "sequence", "token"])
@pytest.mark.parametrize("micro_batch_tokens", [1, 70, 1000])
def test_clipped_loss_with_kl_follows_the_formulas_under_any_split(normalizer, micro_batch_tokens):
    old, reference, model, plain = tiny_model(), nudged(size=0.03), nudged(), nudged()
    settings = {"clip_low": 0.1, "clip_high": 0.28, "kl": 0.3, "normalize": normalizer}
    trainer = trainer_for(nudged(size=0.03), micro_batch_tokens=micro_batch_tokens, **settings)
    trainer.policy.plain_model.load_state_dict(model.state_dict())
    rows = trainer.prepare(rows_of(rollouts(), kl=0.3))
    for row, trajectory in zip(rows, rollouts(), strict=True):
        row.old_logprobs = sampled_logprobs(old, trajectory).tolist()
    sums = trainer.backward(rows)

    expected = formula(plain, rollouts(), normalizer, old, reference, kl=0.3, low=0.1, high=0.28)
    assert 0 < sums["loss/clip_fraction"] < sums["tokens"]
    assert sums["loss"] == pytest.approx(expected.item(), rel=1e-4)
    assert relative_error(master_gradient(trainer), gradient_of(expected, plain)) < CLOSE


def test_shared_tokens_go_forward_once():
    trainer, rows = trainer_for(tiny_model()), rows_of(rollouts())
    trainer.backward(trainer.prepare(rows))
    prefixes = {
        tuple(row.input_ids[: end + 1]) for row in rows for end in range(len(row.input_ids))
    }
    assert (
        trainer.policy.logprob_model.computed_tokens
        == len(prefixes)
        < sum(len(row.input_ids) for row in rows)
    )


def test_identical_rows_and_rows_that_end_inside_others_are_packed_rightly():
    first = rollouts()[1]
    trajectories = [first, first, replace(first, spans=first.spans[:3]), *rollouts()[3:]]
    model = tiny_model()
    expected = gradient_of(formula(model, trajectories, "constant"), model)
    assert relative_error(gradient(rows_of(trajectories)), expected) < CLOSE


@pytest.mark.parametrize("normalizer", ["constant", "sequence", "token"])
def test_groups_without_signal_are_skipped_and_stay_in_the_normaliser(normalizer):
    trainer = trainer_for(tiny_model(), normalize=normalizer)
    prepared = trainer.prepare(rows_of(rollouts(), [*ADVANTAGES[:4], 0, 0, 0, 0]))
    trainer.backward(prepared)
    unskipped = gradient(rows_of(rollouts(), ADVANTAGES[:4] + [1e-30] * 4), normalize=normalizer)
    assert len(prepared) == 4
    assert relative_error(master_gradient(trainer), unskipped) < CLOSE


@pytest.mark.parametrize("normalizer", ["constant", "sequence", "token"])
def test_fully_masked_rows_change_nothing(normalizer):
    spans = tuple(replace(span, weight=0.0) for span in rollouts()[0].spans)
    masked = [TrainingSample.of(spans, pg=5.0)] * 3
    found = gradient(masked + rows_of(rollouts()), normalize=normalizer)
    assert torch.equal(found, gradient(rows_of(rollouts()), normalize=normalizer))
    metrics = trainer_for(tiny_model(), normalize=normalizer).train_step([masked], 1e-3)
    assert (metrics["loss"], metrics["grad_norm"]) == (0, 0)


def test_a_spans_weight_scales_its_own_tokens_only():
    def with_weights(first, second):
        prompt, action, one, again, two = rollouts()[1].spans
        spans = (prompt, action, replace(one, weight=first), again, replace(two, weight=second))
        return gradient([TrainingSample.of(spans, pg=1.0)])

    assert relative_error(with_weights(2, 1), 2 * with_weights(1, 0) + with_weights(0, 1)) < CLOSE


def test_logits_exist_only_for_scored_positions_and_in_chunks():
    trainer, rows, sizes = trainer_for(tiny_model()), rows_of(rollouts()), []
    trainer.policy.logprob_model.head.chunk = 16
    trainer.policy.logprob_model.head.linear.register_forward_hook(
        lambda _, __, out: sizes.append(len(out))
    )
    trainer.backward(trainer.prepare(rows))
    assert max(sizes) <= 16
    assert sum(sizes) < sum(len(row.target_ids) for row in rows)
    assert relative_error(master_gradient(trainer), expected_gradient("llama")) < CLOSE


@pytest.mark.parametrize("advantage", [1.0, -1.0, 0.0])
def test_huge_log_ratios_give_finite_gradients(advantage):
    logprobs, other = torch.tensor([0.0, -200.0], requires_grad=True), torch.tensor([-200.0, 0.0])
    losses, _ = ppo_clip_loss(LossInputs(logprobs, other, torch.tensor(advantage), other), 0.2, 0.2)
    loss = (losses + kl_penalty(logprobs, other)).sum()
    assert math.isfinite(loss.item())
    assert torch.autograd.grad(loss, logprobs)[0].isfinite().all()


@pytest.mark.parametrize("architecture", ["llama", "qwen2"])
def test_bfloat16_compute_gives_nearly_the_gradient_and_keeps_it_in_fp32(architecture):
    trainer = trainer_for(tiny_model(architecture), torch.bfloat16, micro_batch_tokens=60)
    trainer.backward(trainer.prepare(rows_of(rollouts(architecture))))
    assert trainer.policy.logprob_model.model.dtype == torch.bfloat16
    assert {master.grad.dtype for master in trainer.policy.optimizer.masters.values()} == {
        torch.float32
    }
    assert relative_error(master_gradient(trainer), expected_gradient(architecture)) < 0.1


def test_a_samplers_gap_is_corrected_by_weights_that_are_capped():
    def with_gap(gap):
        trainer, rows = trainer_for(tiny_model(), importance_cap=2), rows_of(rollouts())
        trainer.importance_sampling = True
        for row in rows:
            row.engine_logprobs = [logprob - gap for logprob in row.engine_logprobs]
        sums = trainer.backward(trainer.prepare(rows))
        return master_gradient(trainer), sums["capped"] / sums["tokens"]

    for gap, weight, capped in [(0, 1, 0), (math.log(0.5), 0.5, 0), (200, 2, 1)]:
        found, share = with_gap(gap)
        assert relative_error(found, weight * expected_gradient("llama")) < 1e-3
        assert share == capped


def test_in_bfloat16_the_first_ratio_is_exactly_one_and_the_gap_is_logged():
    trainer = trainer_for(tiny_model(), torch.bfloat16, clip_low=1e-6, clip_high=1e-6)
    metrics = trainer.train_step([rows_of(rollouts())], 1e-3)
    assert metrics["clip_fraction"] == metrics["capped_fraction"] == 0
    assert 1e-4 < metrics["logprob_gap"] < 0.1


@pytest.mark.parametrize("branched", [False, True])
@pytest.mark.parametrize("architecture", ["llama", "gemma3_text"])
def test_long_rows_in_bfloat16_attend_in_chunks_with_the_same_gradient(
    architecture, branched, monkeypatch
):
    stem = injected(*range(5, 105))
    branches = [replace(each, spans=(stem, *each.spans[1:3])) for each in rollouts(architecture)]
    rows = rows_of(branches if branched else rollouts(architecture))
    whole = gradient(rows, architecture, dtype=torch.bfloat16)
    monkeypatch.setattr(tree_attention, "_SMALL", 100)
    monkeypatch.setattr(tree_attention, "_QUERIES_AT_ONCE", 7)
    assert 0 < relative_error(gradient(rows, architecture, dtype=torch.bfloat16), whole) < 0.03


@pytest.mark.parametrize("tied", [False, True])
def test_gradients_that_are_summed_in_blocks_are_the_plain_ones(tied, monkeypatch):
    monkeypatch.setattr(logits, "_CACHED_LOGITS", 2000)
    monkeypatch.setattr(accumulation, "_HEAD_ROWS_AT_ONCE", 100)
    monkeypatch.setattr(accumulation, "_WIDENED_AT_ONCE", 100)
    plain, model = (tiny_model(tie_word_embeddings=tied) for _ in range(2))
    trainer = trainer_for(model, micro_batch_tokens=70)
    trainer.backward(trainer.prepare(rows_of(rollouts())))
    expected = gradient_of(formula(plain, rollouts(), "constant"), plain)
    assert relative_error(master_gradient(trainer), expected) < CLOSE


def test_a_very_unlikely_target_keeps_its_log_probability_and_its_gradient():
    model = tiny_model()
    hidden = (torch.randn(1, 32) * 40).requires_grad_()
    expected = model.lm_head(hidden)[0].log_softmax(-1)
    token = int(expected.argmin())
    [(_, found)] = Head(model, 420).logprobs(hidden, [0], [token], [1.0])
    assert found.item() == pytest.approx(expected[token].item(), rel=1e-5)
    assert found.item() < -100
    gradients = [torch.autograd.grad(each, hidden)[0] for each in (found.sum(), expected[token])]
    assert relative_error(*gradients) < CLOSE
