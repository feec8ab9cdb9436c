"""The same environment class and the same turns, through TRL's step and through ours."""

import pytest
import torch
from datasets import Dataset
from transformers import LlamaConfig, LlamaForCausalLM

from stratagem.core.call_syntax import TAGGED
from stratagem.core.training import TrainingSample
from stratagem.core.trajectory import context_ids
from stratagem.rl.advantages import advantages
from stratagem.stages.rl_loop import RLConfig
from stratagem.trainer.policy import Policy
from stratagem.trainer.trainer import Trainer
from tests.tools.conftest import calling
from tests.tools.test_episodes import Counter, play
from tests.trainer.batches import gradient_of, master_gradient, relative_error

trl = pytest.importorskip("trl")

EPISODES = [
    [calling("add", amount=1), calling("add", amount=3), "It is four."],
    [calling("add", amount=2), "Two."],
    ["No."],
]


class Quiet(Counter):
    def reset(self, **row):
        super().reset(**row)


@pytest.mark.filterwarnings("ignore:.*environment_factory")
def test_ids_masks_loss_and_gradient_equal_trls(granite, tmp_path):
    row = {"prompt": "Count to four.", "target": 4}
    played = [play(turns, row, granite, env=Quiet, answer="none") for turns in EPISODES]
    rollouts, prompter = [rollout for rollout, _ in played], played[0][1]
    spans = [rollout.trajectory.spans for rollout in rollouts]

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(granite), num_hidden_layers=1, **sizes))
    model.save_pretrained(tmp_path)
    granite.response_template = dict(TAGGED, fields=TAGGED["fields"] | {"content": {}})
    granite.response_template["defaults"] = {"role": "assistant"}
    quiet = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none"}
    three = {"num_generations": 3, "per_device_train_batch_size": 3}
    loss = {"loss_type": "bnpo", "scale_rewards": "none", "beta": 0.0}
    rows = [row | {"prompt": [{"role": "user", "content": row["prompt"]}]}] * 3
    trainer = trl.GRPOTrainer(
        model=str(tmp_path),
        args=trl.GRPOConfig(str(tmp_path), **quiet, **three, **loss),
        train_dataset=Dataset.from_list(rows),
        processing_class=granite,
        environment_factory=Quiet,
    )
    turns = iter([[list(own[at].ids) for own in spans if own[at:]] for at in (1, 3, 5)])
    trainer._generate_single_turn = lambda *_, **__: (next(turns), None, None)
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    batch = trainer._generate_and_score_completions(rows)
    expected = trainer._compute_loss(trainer.model, batch)

    found = advantages([rollout.score for rollout in rollouts], "dr_grpo")
    samples = [TrainingSample.of(own, pg=each) for own, each in zip(spans, found, strict=True)]
    assert found == pytest.approx(batch["advantages"].tolist()) == [0.5, 0, -0.5]
    for at, sample in enumerate(samples):
        written, ids = batch["completion_mask"][at].bool(), batch["completion_ids"][at]
        whole = [*batch["prompt_ids"][at].tolist(), *ids[written].tolist()]
        assert whole == [*context_ids(spans[at]), prompter.end_of_turn]
        assert ids[written & batch["tool_mask"][at].bool()].tolist() == sample.target_ids
    config = RLConfig(normalize="token")
    ours = Trainer(Policy(model, prompter, config, torch.float32), config)
    assert ours.backward(ours.prepare(samples))["loss"] == pytest.approx(expected.item(), rel=1e-4)
    assert relative_error(master_gradient(ours), gradient_of(expected, trainer.model)) < 1e-4
