import json
import shutil

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import stratagem
from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal
from stratagem.engines.embedded.fused import PackedLinear
from stratagem.models.devices import has_native_bf16
from stratagem.runs.export import export
from tests.support import LAST, gap, injected, sample, sampler_for, tiny_model, together
from tests.trainer.batches import rollouts, rows_of, trainer_for

IDS = torch.tensor([[5, 60, 70, 80]])


def logits(model):
    return model(IDS).logits.detach()


def plain(folder):
    return AutoModelForCausalLM.from_pretrained(folder)


def stages(rl_steps):
    taught = [{"question": f"Leo has {n}.", "answer": 1, "solution": "Add."} for n in range(8)]
    sft = {"kind": "sft", "target": "solutions", "data": taught, "batch": 4, "lr": 0.003} | LAST
    rl = {"kind": "rl", "method": "plain", "steps": rl_steps, "batch": 4, "kl": 0.1, "lr": 0.01}
    rl |= {"lora": {"rank": 3, "alpha": 5}, "schedule": "constant", "warmup": 0} | LAST
    return {
        "stages": {"sft": sft | {"lora": {"rank": 2, "modules": ["q_proj", "up_proj"]}}, "rl": rl}
    }


@pytest.fixture(scope="module")
def adapted(recipe, tmp_path_factory):
    out = tmp_path_factory.mktemp("adapted")
    stratagem.run(recipe, out, stages(3))
    return out


@pytest.mark.parametrize("shared", [True, False], ids=["one rank", "replica"])
@pytest.mark.parametrize(
    ("architecture", "modules"),
    [
        *((name, None) for name in ("llama", "qwen2", "gpt2", "granitemoehybrid", "bloom")),
        ("qwen3_moe", None),
        ("llama", ["k_proj", "up_proj"]),
    ],
)
def test_the_sampler_follows_the_adapters_and_the_merged_weights_agree(
    architecture, modules, shared
):
    model, merged = tiny_model(architecture), tiny_model(architecture)
    trainer = trainer_for(model, torch.float32, lora={"rank": 2, "alpha": 5, "modules": modules})
    policy, context = trainer.policy, [injected(5, 60, 70)]
    frozen = {name: p.clone() for name, p in model.named_parameters() if not p.requires_grad}
    engine = sampler_for(policy.plain_model if shared else policy.replica())
    together(sample(engine, context))
    trainer.train_step([rows_of(rollouts(architecture))], 0.03)
    engine.update_weights(trainer.weights, trainer.version)
    [span] = together(sample(engine, context))
    assert gap(model, context, span) < 1e-4 < 0.01 < gap(merged, context, span)
    merged.load_state_dict(dict(policy.tensors()), strict=False)
    assert gap(merged, context, span) < 1e-4
    assert all(torch.equal(model.get_parameter(name), before) for name, before in frozen.items())


def test_sampler_and_trainer_share_the_frozen_weights_and_only_adapters_are_passed_on():
    # A CPU without bfloat16 instructions samples from a copy in fp32.
    dtype = torch.bfloat16 if has_native_bf16(torch.device("cpu")) else torch.float32
    policy = trainer_for(tiny_model(), dtype, lora={"rank": 2}).policy
    engine = sampler_for(policy.plain_model)
    together(sample(engine, [injected(5, 60)]))
    engine.release()
    sampling, training = engine.decoder.runner.model, policy.logprob_model.model
    layers = [module for module in sampling.modules() if isinstance(module, PackedLinear)]
    weights = {source.weight.data_ptr() for layer in layers for source in layer.sources}
    assert weights
    assert weights <= {parameter.data_ptr() for parameter in training.parameters()}
    assert not any("packed" in vars(layer) for layer in layers)
    assert {name.split(".")[-3] for name, _ in policy.trained_tensors()} == {"lora_A", "lora_B"}


def test_adapters_on_fused_experts_are_refused():
    with pytest.raises(StratagemError, match=r"no down_proj|experts or their router"):
        trainer_for(tiny_model("qwen3_moe"), lora={"rank": 2, "modules": ["down_proj"]})


def test_kl_is_zero_at_the_first_step_after_lora_sft_and_a_resumed_run_keeps_the_reference(
    adapted, recipe, guesser, tmp_path
):
    steps = list(Journal(adapted / "rl" / "metrics.jsonl"))
    assert not torch.allclose(
        logits(plain(adapted / "sft" / "model")), logits(plain(guesser)), atol=0.01
    )
    assert steps[0]["kl"] < 1e-9 < 1e-5 < steps[2]["kl"]
    assert max(step["logprob_gap"] for step in steps) < 1e-4
    for count in (2, 3):
        stratagem.run(recipe, tmp_path, stages(count))
    assert [step["kl"] for step in Journal(tmp_path / "rl" / "metrics.jsonl")] == [
        s["kl"] for s in steps
    ]


def test_an_export_has_the_adapter_models_logits_and_not_the_bases(adapted, guesser, tmp_path):
    expected = logits(
        PeftModel.from_pretrained(plain(adapted / "sft" / "model"), adapted / "rl" / "adapter")
    )
    export(adapted, tmp_path / "merged")
    export(adapted, tmp_path / "adapter", adapter=True)
    assert torch.allclose(logits(plain(tmp_path / "merged")), expected, atol=1e-4)
    # transformers finds the base through the adapter's own config.
    assert torch.allclose(logits(plain(tmp_path / "adapter")), expected, atol=1e-4)
    assert not torch.allclose(logits(plain(guesser)), expected, atol=0.1)


def test_an_export_stands_alone_with_its_tokenizer_prompt_format_and_card(cli, plan_run, tmp_path):
    run, target = shutil.copytree(plan_run, tmp_path / "run"), tmp_path / "shared"
    (run / "library.toml").write_text(
        '[actions.A]\nprompt = ""\n[[templates]]\nactions = ["A"]\npcc = 1'
    )
    assert cli("export", run, target).returncode == 0
    expected = stratagem.Solver(run).solve("Ada has 600 apples.")
    shutil.rmtree(run)
    assert stratagem.Solver(target).solve("Ada has 600 apples.") == expected
    assert json.loads((target / "stratagem.json").read_text())["prompt"]["plans"] is True
    card = (target / "README.md").read_text()
    assert ("| after | test.jsonl |" in card, str(tmp_path.parent) in card) == (True, False)

    tokenizer, asked = (
        AutoTokenizer.from_pretrained(target),
        [{"role": "user", "content": "Ada has 600 apples."}],
    )
    inputs = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")
    reply = tokenizer.decode(
        plain(target).generate(**inputs, max_new_tokens=40)[0], skip_special_tokens=True
    )
    assert "<EXPLORATION>1. Add.</EXPLORATION><EXECUTION>" in reply


def test_export_overwrites_nothing_and_invents_no_adapter(plan_run, tmp_path):
    with pytest.raises(StratagemError, match="trained all weights"):
        export(plan_run, tmp_path, adapter=True)
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(StratagemError, match="not empty"):
        export(plan_run, tmp_path)
    with pytest.raises(StratagemError, match="not a run folder"):
        export(tmp_path, tmp_path / "new")
