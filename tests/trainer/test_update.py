import logging
import math
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from stratagem.core.errors import StratagemError
from stratagem.core.trajectory import Trajectory
from stratagem.stages.rl_loop import RLConfig
from stratagem.trainer import checkpoints
from stratagem.trainer.losses import LossInputs
from stratagem.trainer.optimizer import Optimizer, learning_rate
from stratagem.trainer.trainer import load_loss
from tests.support import injected, plain_logprobs, sample, sampler_for, tiny_model, together
from tests.trainer.batches import (
    ADVANTAGES,
    flat,
    gradient_of,
    master_gradient,
    nudged,
    relative_error,
    rollouts,
    rows_of,
    trainer_for,
)


def test_the_rate_warms_up_and_then_follows_a_cosine():
    config = RLConfig(steps=20, lr=1.0)
    rates = [learning_rate(config, step, 20) for step in range(1, 21)]
    assert rates[:3] == [0.5, 1.0, 1.0]
    assert rates[11] == pytest.approx(0.5)
    assert 0 < rates[-1] < 0.01
    assert learning_rate(config.but(schedule="constant"), 20, 20) == 1.0
    assert learning_rate(RLConfig(steps=1, lr=1.0), 1, 1) == 1.0


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "stablelm"])
def test_with_top_p_and_unchanged_weights_the_ratio_is_one(architecture):
    trainer = trainer_for(tiny_model(architecture), mini_batch=1, clip_low=1e-3, clip_high=1e-3)
    rows = rows_of(rollouts(architecture, top_p=0.8))
    assert {each for row in rows for each in row.temperatures} == {0.6, 1.0, 1.3}
    for row, logprobs in zip(rows, trainer.policy.logprobs(rows), strict=True):
        assert logprobs == pytest.approx(row.engine_logprobs, abs=1e-4)
    metrics = trainer.train_step([rows[:4], rows[4:]], lr=0.0)
    assert metrics["clip_fraction"] == 0
    assert metrics["logprob_gap"] < 1e-4


def test_only_later_mini_batches_need_old_logprobs_and_they_can_be_clipped():
    trainer, rows = trainer_for(tiny_model(), mini_batch=1), rows_of(rollouts())
    metrics = trainer.train_step([rows[:4], rows[4:]], lr=0.03)
    assert [bool(row.old_logprobs) for row in rows] == [False] * 4 + [True] * 4
    assert metrics["clip_fraction"] > 0
    assert metrics["logprob_gap"] < 1e-4


def test_kl_starts_at_zero_and_grows_as_the_policy_moves():
    trainer = trainer_for(tiny_model(), kl=0.1)
    first, second = (
        trainer.train_step([rows_of(rollouts(), kl=0.1)], 0.01)["kl"] for _ in range(2)
    )
    assert first == pytest.approx(0, abs=1e-9)
    assert second > 1e-3


def test_ids_that_only_pad_the_vocabulary_are_masked_in_sampler_and_trainer_alike():
    model = tiny_model(vocab_size=512)
    with torch.no_grad():
        model.lm_head.weight[420:] *= 30
        assert model(torch.tensor([[5, 6]])).logits[0, -1].argmax() >= 420
    context = [injected(5, 6)]
    [span] = together(sample(sampler_for(model), context, 20))
    assert max(span.ids) < 420
    rows = rows_of([Trajectory(None, (*context, span))], [1.0])
    assert trainer_for(model).train_step([rows], 1e-3)["logprob_gap"] < 1e-4


def test_a_non_finite_gradient_is_reported_and_never_reaches_the_weights(caplog):
    model = tiny_model()
    trainer, before = trainer_for(model), flat(model.parameters()).detach()
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            metrics = trainer.train_step([rows_of(rollouts(), [math.inf] * 8)], 0.1)
    assert (metrics["skipped_updates"], metrics["grad_norm"]) == (1, None)
    assert "not finite" in caplog.text
    with pytest.raises(StratagemError, match="3 updates in a row"):
        trainer.train_step([rows_of(rollouts(), [math.inf] * 8)], 0.1)
    assert torch.equal(flat(model.parameters()), before)
    assert trainer.train_step([rows_of(rollouts())], 0.1)["grad_norm"] > 0


@pytest.mark.parametrize("lora", [0, 2])
def test_the_bfloat16_weights_that_sample_follow_updates_far_below_their_precision(lora):
    def change(dtype):
        model = tiny_model().bfloat16().float()
        start = flat(model.parameters()).detach()
        policy = trainer_for(model, dtype, lora={"rank": lora}).policy
        assert torch.equal(flat(tensor.to(dtype) for _, tensor in policy.tensors()).float(), start)
        for master in policy.optimizer.masters.values():
            master.grad = torch.ones_like(master)
        policy.optimizer.step(3e-5)
        return flat(tensor.to(dtype) for _, tensor in policy.tensors()).detach().float() - start

    exact = change(torch.float32)
    assert change(torch.bfloat16) @ exact / (exact @ exact) == pytest.approx(1, abs=0.15)


def test_small_updates_to_a_bfloat16_checkpoint_are_not_rounded_away():
    def distance_moved(dtype):
        model = tiny_model().bfloat16().float()
        optimizer = Optimizer(model, dtype, RLConfig())
        start = flat(optimizer.masters.values())
        for _ in range(100):
            sum(parameter.sum() for parameter in model.parameters()).backward()
            optimizer.step(1e-6)
        assert {tensor.dtype for tensor in optimizer.tensors().values()} == {torch.float32}
        return (flat(optimizer.masters.values()) - start).abs().mean().item()

    assert distance_moved(torch.bfloat16) == pytest.approx(distance_moved(torch.float32), rel=0.01)
    assert distance_moved(torch.bfloat16) == pytest.approx(1e-4, rel=0.05)


@pytest.mark.parametrize(("version", "weight"), [(3, 1), (2, 0.5)])
def test_tokens_from_older_weights_get_an_importance_weight_with_any_engine(version, weight):
    trainer, rows = trainer_for(tiny_model()), rows_of(rollouts())
    trainer.policy.optimizer.updates = 3
    for row in rows:
        row.policy_versions = [version] * len(row.target_ids)
        row.engine_logprobs = [logprob + math.log(2) for logprob in row.engine_logprobs]
    fresh = trainer_for(tiny_model()).train_step([rows_of(rollouts())], 0)["grad_norm"]
    assert trainer.train_step([rows], 0)["grad_norm"] == pytest.approx(weight * fresh, rel=1e-3)


def test_gspo_keeps_span_and_importance_weights_on_their_own_tokens():
    def reweighted(spans):
        """The first action is trained, the second is not, and the first step counts threefold."""
        return (spans[0], replace(spans[1], weight=1.0), replace(spans[2], weight=3.0), *spans[3:])

    def logprobs(model, spans):
        trained = [(spans[:n], s) for n, s in enumerate(spans) if s.weight]
        return torch.cat(
            [
                plain_logprobs(model, c, replace(s, temperature=s.temperature or 1.0))
                for c, s in trained
            ]
        )

    trajectories = [replace(each, spans=reweighted(each.spans)) for each in rollouts()]
    rows, old, model, expected = rows_of(trajectories), tiny_model(), nudged(), 0
    for row, trajectory, advantage in zip(rows, trajectories, ADVANTAGES, strict=True):
        now, before = logprobs(model, trajectory.spans), logprobs(old, trajectory.spans).detach()
        row.old_logprobs = before.tolist()
        # Older weights drew the last token, with twice the probability.
        row.policy_versions[-1] = -1
        row.engine_logprobs[-1] += math.log(2)
        weights = torch.tensor(row.weights["pg"])
        weights[-1] /= 2
        ratio = (now - before).mean().exp().item()
        if ratio < 1 + 4e-4 if advantage > 0 else ratio > 1 - 3e-4:
            expected = expected - ratio * (weights * now).mean() / len(rows)
    expected = gradient_of(expected, model)

    trainer = trainer_for(model, loss="gspo")
    sums = trainer.backward(trainer.prepare(rows))
    assert 0 < sums["loss/clip_fraction"] < sums["tokens"]
    assert relative_error(master_gradient(trainer), expected) < 1e-4


@pytest.mark.parametrize(("loss", "later_passes"), [("ppo_clip", 2), ("cispo", 2), ("gspo", 3)])
def test_built_in_losses_skip_flat_groups_and_passes_whose_ratio_is_one(loss, later_passes):
    trainer = trainer_for(tiny_model(), loss=loss, mini_batch=1, clip_high=1e-3)
    rows, flat_group = rows_of(rollouts()), rows_of(rollouts(), [0.0] * 8)
    metrics = trainer.train_step([rows[:4], rows[4:], flat_group], lr=0.03)
    model = trainer.policy.logprob_model
    [first], [later] = model.packs(rows[:4]), model.packs(rows[4:])
    assert model.computed_tokens == first.size + later_passes * later.size
    assert metrics["clip_fraction"] > 0


def test_gspo_packs_both_sides_of_its_ratio_alike():
    trainer, rows = trainer_for(tiny_model(), loss="gspo", mini_batch=1), rows_of(rollouts())[:3]
    trainer.train_step([[row] for row in rows], lr=0.0)
    first, *later = (len(row.input_ids) for row in rows)
    assert trainer.policy.logprob_model.computed_tokens == first + 3 * sum(later)


def test_cispo_bounds_a_tokens_weight_on_both_sides_and_keeps_its_gradient():
    old = torch.full([3], -3.0)
    logprobs = (old + torch.tensor([0.1, 2.0, 9.0]).log()).requires_grad_()
    loss_fn = load_loss(RLConfig(loss="cispo", clip_low=0.5))
    losses, metrics = loss_fn(LossInputs(logprobs, old, torch.tensor([1.0, 1.0, -1.0]), old))
    losses.sum().backward()
    assert logprobs.grad.tolist() == pytest.approx([-0.5, -2, 5])
    assert metrics["clip_fraction"].tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"loss": "gspo"}, (3e-4, 4e-4, "sequence")),
        ({"loss": "cispo", "algorithm": "grpo"}, (1, 4, "token")),
        ({"loss": "gspo", "clip_low": 0.2, "normalize": "constant"}, (0.2, 4e-4, "constant")),
        ({"loss": "mine:gspo"}, (0.2, 0.2, "constant")),
    ],
)
def test_a_loss_brings_its_own_defaults_and_stated_keys_win(keys, expected):
    stored = RLConfig(**RLConfig(**keys).model_dump(mode="json", exclude_none=True))
    assert (stored.clip_low, stored.clip_high, stored.normalizer) == expected


def test_gspo_warns_of_ppos_clip(caplog):
    trainer_for(tiny_model(), loss="gspo")
    assert "3e-4" not in caplog.text
    trainer_for(tiny_model(), **RLConfig().model_dump() | {"loss": "gspo"})
    assert "3e-4" in caplog.text


@pytest.mark.parametrize(
    ("name", "hint"), [("GSPO", "mean 'gspo'"), ("x", "ppo_clip, cispo, gspo")]
)
def test_an_unknown_loss_suggests_the_known_ones(name, hint):
    with pytest.raises(StratagemError, match=hint):
        load_loss(RLConfig(loss=name))


@pytest.mark.parametrize("architecture", ["llama", "qwen3_moe"])
def test_weights_are_sent_as_a_model_folder_holds_them(architecture, tmp_path):
    policy = trainer_for(tiny_model(architecture)).policy
    policy.save(tmp_path / "model")
    stored, sent = load_file(tmp_path / "model/model.safetensors"), dict(policy.tensors())
    assert policy.shapes() == {name: tuple(each.shape) for name, each in stored.items()}
    assert all(torch.equal(sent[name], each) for name, each in stored.items())


def test_a_checkpoint_is_written_in_files_of_bounded_size(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_FILE_BYTES", 100)
    tensors = {name: torch.randn(size) for name, size in {"a": 10, "b": 10, "c": 50}.items()}
    store, read = checkpoints.Checkpoints(tmp_path), {n: t * 0 for n, t in tensors.items()}
    store.save({"step": 1}, tensors)
    assert len(store.newest()["checksums"]) == 2
    store.fill(1, read)
    assert all(torch.equal(read[name], each) for name, each in tensors.items())
