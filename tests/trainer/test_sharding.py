"""Two real ranks under FSDP2 get the gradient of one process."""

import pytest
import torch
from safetensors.torch import load_file

from stratagem.stages.rl_loop import RLConfig
from stratagem.trainer.config import SFTConfig
from stratagem.trainer.policy import Policy
from tests.launch import on_two_ranks
from tests.support import tiny_model, tiny_prompter
from tests.trainer.batches import master_gradient, relative_error, rollouts, rows_of, trainer_for

# How many of the eight rows the first rank gets, and the settings.
CASES = {
    "uneven rows": (3, {"normalize": "token"}),
    "uneven passes": (6, {"normalize": "sequence", "micro_batch_tokens": 40}),
    "the first has none": (0, {}),
    "the second has none": (8, {"micro_batch_tokens": 60}),
    "tied embeddings": (3, {"architecture": "gemma2"}),
    "plain rows": (3, {"architecture": "stablelm"}),
    "recomputed": (5, {"gradient_checkpointing": True}),
    "second update with kl": (1, {"kl": 0.5, "updates": 1, "micro_batch_tokens": 60}),
    "lora with kl": (
        3,
        {"lora": {"rank": 3}, "kl": 0.5, "updates": 1, "gradient_checkpointing": True},
    ),
    "bfloat16": (3, {"dtype": torch.bfloat16}),
    "gspo, the first has none": (0, {"loss": "gspo", "micro_batch_tokens": 60, "stale": True}),
}
STAGES = {"sft": SFTConfig(), "rl": RLConfig(kl=0.1), "lora": RLConfig(lora={"rank": 2})}


def whole_values(config):
    """How many values the loaded model still holds, once it has been sharded."""
    model = tiny_model()
    Policy(model, tiny_prompter(), config, torch.bfloat16, keeps_reference=config is STAGES["rl"])
    return torch.tensor(sum(p.untyped_storage().nbytes() for p in model.parameters()))


def gradient(part, architecture="llama", updates=0, stale=False, **settings):
    trainer = trainer_for(tiny_model(architecture), **settings)
    for _ in range(updates):
        trainer.train_step([rows_of(rollouts(architecture), kl=trainer.config.kl)[part]], 0.01)
    rows = rows_of(rollouts(architecture), kl=trainer.config.kl)
    for number, row in enumerate(rows if stale else ()):
        row.old_logprobs = [logprob + 0.1 * (number - 3) for logprob in row.engine_logprobs]
    trainer.backward(trainer.prepare(rows[part]))
    return master_gradient(trainer)


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    file = tmp_path_factory.mktemp("ranks") / "gradients.safetensors"
    on_two_ranks("tests.trainer.rank", file)
    return load_file(file)


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_that_of_one_process(sharded, name):
    tolerance = 0.03 if name == "bfloat16" else 1e-3 if "kl" in name else 2e-5
    assert relative_error(sharded[name], gradient(slice(None), **CASES[name][1])) < tolerance


@pytest.mark.parametrize("stage", STAGES)
def test_no_whole_block_outlives_sharding(sharded, stage):
    assert sharded[stage] == 0
