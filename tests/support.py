"""Tiny real models, and a scripted sampler for method logic."""

import asyncio
import json
from functools import cache
from itertools import cycle
from random import Random

import tomlkit
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.core.sampler import SamplingParams
from stratagem.core.trajectory import Span, context_ids
from stratagem.data.generators.arithmetic import generate
from stratagem.engines.embedded import EmbeddedEngine
from stratagem.methods.writer import Writer
from stratagem.models.devices import EngineConfig
from stratagem.strategies import STRATEGIES, Tools
from stratagem.verifiers import Grader

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT_TEMPLATE = (
    "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
LAST = {"keep": "last"}
"""For a stage in a test that is not about the choice of its model: it does not validate."""
UNJUDGED = LAST | {"truncated_reward": 1}
"""The same for RL, in which the tiny models write on to the cap."""
_HALF_SLIDING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 7}
FAST = {
    "llama": {},
    "mistral": {"sliding_window": 7},
    "qwen2": {},
    "qwen3": {},
    "gemma": {},
    "gemma2": {**_HALF_SLIDING, "attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0},
    "gemma3_text": _HALF_SLIDING,
    "gpt2": {},
    "phi3": {"sliding_window": 7},
    "olmo2": {},
    "smollm3": {"no_rope_layer_interval": 2},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "granitemoehybrid": {
        "layer_types": ["attention"] * 2,
        "position_embedding_type": "rope",
        "num_local_experts": 0,
        "shared_intermediate_size": 48,
        "mamba_n_heads": 8,
        "logits_scaling": 3.0,
    },
}
GENERAL = {
    "stablelm": {},
    "bloom": {},
    "mamba": {},
    "gpt_oss": {**_HALF_SLIDING, "num_local_experts": 4, "num_experts_per_tok": 2},
}


@cache
def _trained_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=420,
        special_tokens=["<bos>", "<eos>", "<turn>", "<end>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator((f"{p.question} {p.solution}" for p in generate()), trainer)
    return tokenizer.to_str()


def tiny_tokenizer(chat_template=CHAT_TEMPLATE, adds_bos=False):
    backend = Tokenizer.from_str(_trained_tokenizer())
    if adds_bos:
        backend.post_processor = processors.TemplateProcessing(
            single="<bos> $A", special_tokens=[("<bos>", 0)]
        )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<bos>",
        eos_token="<eos>",
        pad_token="<eos>",
        chat_template=chat_template,
    )


def tiny_prompter(context_length=512, **format):
    return Prompter(tiny_tokenizer(), PromptFormat(**format), context_length)


def tiny_model(architecture="llama", seed=0, **changes):
    """Random weights, large enough for attention and positions to matter."""
    shape = {
        "vocab_size": 420,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 512,
        "bos_token_id": 0,
        "eos_token_id": 1,
        "pad_token_id": None,
    }
    config = AutoConfig.for_model(architecture, **shape | (FAST | GENERAL)[architecture] | changes)
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.15)
    return model


def save_tiny_model(folder, architecture="llama", **changes):
    tiny_model(architecture, **changes).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)


def quick_model(architecture="llama", **shape):
    """For a test that is not about how a model computes. One layer takes half the time of two."""
    return tiny_model(architecture, **{"num_hidden_layers": 1} | shape)


def save_guesser(folder, steps=80, **shape):
    model, prompter = quick_model(**shape), tiny_prompter()
    cue, adam = (
        prompter.inject(prompter.format.answer_cue, "cue").ids,
        torch.optim.Adam(model.parameters(), 0.01),
    )
    answers = torch.tensor([cue + prompter.inject(f"{n}}}$", "answer").ids for n in (1, 2)] * 4)
    for step in range(steps):
        ids = torch.cat([torch.randint(4, 420, (8, 5 + step % 40)), answers], dim=1)
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < ids.shape[1] - 3, -100)
        model(ids, labels=labels).loss.backward()
        adam.step()
        adam.zero_grad()
    model.save_pretrained(folder)
    prompter.tokenizer.save_pretrained(folder)
    return str(folder)


def save_sayer(folder, replies=None, questions=None):
    """A model whose whole reply is drawn from `replies`: by default a boxed 1 or, two times in
    five, a boxed 2."""
    replies = replies or ["\\boxed{1}"] * 3 + ["\\boxed{2}"] * 2
    fruit = ["apples", "pears", "plums"]
    questions = questions or [f"Ada has {n * 7 % 300} {fruit[n % 3]}." for n in range(100)]
    model, prompter = quick_model(), tiny_prompter()
    adam = torch.optim.Adam(model.parameters(), 0.01)
    endings = [prompter.tokenizer.encode(f"{reply}<end>") for reply in replies]
    for step, question in zip(range(100), cycle(questions)):
        adam.param_groups[0]["lr"] = 0.01 * min(1, (100 - step) / 50)
        question += f"\n\n{prompter.format.instruction}" * (step % 4 == 1)
        asked = prompter.chat([{"role": "user", "content": question}]).ids
        ids = pad_sequence([torch.tensor([*asked, *each]) for each in endings], batch_first=True)
        labels = ids.masked_fill((torch.arange(ids.shape[1]) < len(asked)) | (ids == 0), -100)
        model(ids, labels=labels).loss.backward()
        adam.step()
        adam.zero_grad()
    model.save_pretrained(folder)
    prompter.tokenizer.save_pretrained(folder)


def asking(answer, numbers, fruit="apples", **columns):
    """Rows that all have one answer."""
    return [{"question": f"Ada has {n} {fruit}.", "answer": answer, **columns} for n in numbers]


def small_recipe(model, stages, **data):
    prompt = {"instruction": "", "answer_cue": "", "max_tokens": 8}
    engine = {"device": "cpu", "dtype": "float32"}
    return {"model": str(model), "data": data, "prompt": prompt, "engine": engine, "stages": stages}


def read_weights(folder):
    tensors = load_file(f"{folder}/model.safetensors")
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


def write_recipe(folder, model):
    for split, numbers in [("train", range(20)), ("test", range(20, 32))]:
        rows = (json.dumps({"question": f"Ada has {n} apples.", "answer": 1}) for n in numbers)
        (folder / f"{split}.jsonl").write_text("\n".join(rows))
    evaluation = {"kind": "eval", "strategy": "templates", "budget": 1, "samples": 4}
    stages = {
        "library": {
            "kind": "library",
            "seeds": 6,
            "iterations": 2,
            "votes": 3,
            "pcc": "lexical",
            "actions": {name: {"prompt": name, "max_tokens": 3} for name in ("Add", "Divide")},
        },
        "before": evaluation,
        "rl": {"kind": "rl", "steps": 8, "batch": 4, "rollouts": 8, "lr": 0.01, **UNJUDGED},
        "after": evaluation,
    }
    return _write(folder, model, 6, stages)


def write_plan_recipe(folder, model):
    """SFT teaches two plans that lead to 1 and to 2. RL rewards only the first."""

    def row(number, verb, answer):
        plan = f"1. {verb}."
        asked = {"question": f"Ada has {number} apples.", "answer": answer}
        return asked | {"plan": plan, "execution": f"{plan}\n\\boxed{{{answer}}}"}

    sets = {
        "taught": [
            row(n, *Random(n).choice([("Add", 1), ("Subtract", 2)])) for n in range(100, 420)
        ],
        "train": [row(n, "Add", 1) for n in range(500, 520)],
        "test": [row(n, "Add", 1) for n in range(600, 612)],
    }
    for name, rows in sets.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    evaluation = {"kind": "eval", "strategy": "plan-random", "budget": 1, "samples": 4}
    rl = {"kind": "rl", "method": "plans", "steps": 3, "batch": 4, "rollouts": 8, "lr": 0.002}
    rl |= UNJUDGED
    stages = {
        "data": {"kind": "synthesis", "writer": "data", "data": str(folder / "taught.jsonl")},
        "sft": {"kind": "sft", "tags": "tokens", "batch": 8, "epochs": 4, "lr": 0.015} | LAST,
        "after_sft": evaluation,
        "explore": rl | {"temperature": 1.3},
        "exploit": rl | {"plans": {"weight": 2}},
        "after": evaluation | {"steering": True},
    }
    return _write(folder, model, 40, stages)


def _write(folder, model, max_tokens, stages):
    document = {
        "model": model,
        "data": {"train": str(folder / "train.jsonl"), "eval": str(folder / "test.jsonl")},
        "prompt": {"instruction": "", "max_tokens": max_tokens, "answer_tokens": 4},
        "engine": {"device": "cpu", "dtype": "float32"},
        "stages": stages,
    }
    (folder / "recipe.toml").write_text(tomlkit.dumps(document))
    return folder / "recipe.toml"


UNSCORED = [name for name, strategy in STRATEGIES.items() if not strategy.needs_scorer]
"""The strategies that any model can run."""


def tools_for(sampler, **others):
    writer = Writer(sampler, sampler.prompter, 1.0)
    defaults = {
        "judge": writer,
        "merger": writer,
        "miner": writer,
        "encoder": None,
        "grader": Grader(),
    }
    return Tools(
        writer=writer, **defaults | {k: v for k, v in others.items() if v or k != "library"}
    )


def sampler_for(model, prompter=None, **engine):
    return EmbeddedEngine(model, prompter or tiny_prompter(), EngineConfig(**engine))


def injected(*ids):
    return Span(role="prompt", ids=tuple(ids))


def together(*programs):
    async def gather():
        return await asyncio.gather(*programs)

    return asyncio.run(gather())


def sample(sampler, context, max_tokens=8, seed=0, **params):
    return sampler.sample(context, SamplingParams(max_tokens=max_tokens, seed=seed, **params))


def plain_logprobs(model, context, span, vocabulary=420):
    """The span's log-probabilities from one ordinary forward pass."""
    before = context_ids(context)
    logits = model(torch.tensor([before + span.ids]), use_cache=False).logits[0]
    scaled = logits[len(before) - 1 : -1, :vocabulary].float() / (span.temperature or 1)
    return scaled.log_softmax(-1)[range(len(span.ids)), span.ids]


def gap(model, context, span):
    with torch.no_grad():
        return (plain_logprobs(model, context, span) - torch.tensor(span.logprobs)).abs().max()


class Scripted:
    """`reply(context, params)` gives each span's text."""

    def __init__(self, reply, prompter=None):
        self.reply, self.prompter = reply, prompter or tiny_prompter()
        self.calls = []

    async def sample(self, context, params):
        self.calls.append((context, params))
        await asyncio.sleep(0)
        ids = self.prompter.inject(self.reply(context, params), "step").ids
        cut = len(ids) > params.max_tokens
        ids = ids[: params.max_tokens]
        return Span(
            role="step",
            ids=ids,
            text=self.prompter.decode(ids),
            weight=1.0,
            logprobs=(-1.0,) * len(ids),
            temperature=params.temperature,
            finish="length" if cut else "stop",
        )
