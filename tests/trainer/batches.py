"""Real rollouts from tiny models, and the loss as the papers write it."""

from functools import cache

import torch

from stratagem.core.problem import Problem
from stratagem.core.training import TrainingSample
from stratagem.core.trajectory import Span, Trajectory
from stratagem.stages.rl_loop import RLConfig
from stratagem.trainer.policy import Policy
from stratagem.trainer.sharding import unsharded
from stratagem.trainer.trainer import Trainer
from tests.support import (
    injected,
    plain_logprobs,
    sample,
    sampler_for,
    tiny_model,
    tiny_prompter,
    together,
)

CAP = 40
ADVANTAGES = [0.75, -0.25, -1.25, 0.75, 0.5, -0.5, 1.0, -1.0]


@cache
def rollouts(architecture="llama", top_p=1.0):
    """Two groups of four, of uneven lengths, with injected text and mixed temperatures."""
    sampler = sampler_for(tiny_model(architecture))

    async def rollout(number):
        spans = [injected(5, 6, 7, *range(20 + number // 4, 34, 1 + number // 4))]
        for step in range(1 + number % 2):
            spans.append(Span(role="action", ids=(90 + number % 2, 95, 96)))
            # Rollouts 0 and 2 start alike, so the tree has a shared sampled step.
            seed, temperature = number % 4 and number + step, [0.6, 1.0, 1.3][number % 3 - step]
            temperature = 0.6 if number in (0, 2) else temperature
            spans.append(
                await sample(
                    sampler, spans, 2 + 2 * number, 0 if number == 2 else seed,
                    temperature=temperature, top_p=top_p,
                )
            )  # fmt: skip
        return Trajectory(Problem(id=str(number // 4), question=""), tuple(spans))

    return together(*map(rollout, range(8)))


def rows_of(trajectories, advantages=ADVANTAGES, kl=0.0):
    pairs = zip(trajectories, advantages, strict=True)
    return [TrainingSample.of(each.spans, pg=advantage, kl=kl) for each, advantage in pairs]


def trainer_for(model, dtype=torch.float32, **config):
    config, prompter = RLConfig(**config), tiny_prompter(max_tokens=CAP)
    policy = Policy(model, prompter, config, dtype, keeps_reference=bool(config.kl))
    return Trainer(policy, config)


def flat(gradients):
    return torch.cat([gradient.flatten() for gradient in gradients])


def master_gradient(trainer):
    return flat(unsharded(master.grad) for master in trainer.policy.optimizer.masters.values())


def gradient(rows, architecture="llama", **config):
    trainer = trainer_for(tiny_model(architecture), **config)
    trainer.backward(trainer.prepare(rows))
    return master_gradient(trainer)


def sampled_logprobs(model, trajectory):
    spans = trajectory.spans
    return torch.cat(
        [plain_logprobs(model, spans[:n], s) for n, s in enumerate(spans) if s.sampled]
    )


def formula(model, trajectories, normalizer, old=None, reference=None, kl=0, low=0.2, high=0.2):
    objectives = []
    for trajectory, advantage in zip(trajectories, ADVANTAGES, strict=True):
        now = sampled_logprobs(model, trajectory)
        ratio = (now - sampled_logprobs(old or model, trajectory).detach()).exp()
        objective = torch.min(ratio * advantage, ratio.clamp(1 - low, 1 + high) * advantage)
        if kl:
            towards = sampled_logprobs(reference, trajectory).detach() - now
            objective = objective - kl * (towards.exp() - towards - 1)
        objectives.append(objective)
    if normalizer == "token":
        return -torch.cat(objectives).mean()
    if normalizer == "sequence":
        return -sum(each.mean() for each in objectives) / len(objectives)
    return -sum(each.sum() / CAP for each in objectives) / len(objectives)


def gradient_of(loss, model):
    return flat(torch.autograd.grad(loss, list(model.parameters())))


def relative_error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


def nudged(architecture="llama", size=0.02):
    model = tiny_model(architecture)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * size)
    return model
