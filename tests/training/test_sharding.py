"""Two real ranks under FSDP2 get the gradient of one process."""

import pytest
import torch
from safetensors.torch import load_file

from tests.launch import torchrun
from tests.support import tiny_model
from tests.training.batches import master_gradient, relative_error, rollouts, rows_of, updater_for

# How many of the eight rows the first rank gets, and the settings.
CASES = {
    "uneven rows": (3, {"normalize": "token"}),
    "uneven passes": (6, {"normalize": "sequence", "micro_batch_tokens": 40}),
    "the first has none": (0, {}),
    "the second has none": (8, {"micro_batch_tokens": 60}),
    "tied embeddings": (3, {"architecture": "gemma2"}),
    "plain rows": (3, {"architecture": "gpt2"}),
    "recomputed": (5, {"gradient_checkpointing": True}),
    "second update with kl": (1, {"kl": 0.5, "updates": 1, "micro_batch_tokens": 60}),
    "lora with kl": (
        3,
        {"lora": {"rank": 3}, "kl": 0.5, "updates": 1, "gradient_checkpointing": True},
    ),
    "bfloat16": (3, {"dtype": torch.bfloat16}),
}


def gradient(part, architecture="llama", updates=0, **settings):
    updater = updater_for(tiny_model(architecture), **settings)
    for _ in range(updates):
        updater.update([rows_of(rollouts(architecture))[part]], 0.01)
    updater.backward(updater.prepare(rows_of(rollouts(architecture))[part]))
    return master_gradient(updater)


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    file = tmp_path_factory.mktemp("ranks") / "gradients.safetensors"
    torchrun("tests.training.rank", file)
    return load_file(file)


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_that_of_one_process(sharded, name):
    tolerance = 0.03 if name == "bfloat16" else 1e-3 if "kl" in name else 2e-5
    assert relative_error(sharded[name], gradient(slice(None), **CASES[name][1])) < tolerance
