"""Vision-language models: a tiny Qwen2.5-VL, and the real SmolVLM."""

import json
import shutil
from dataclasses import replace

import pytest
import tomlkit
import torch
from PIL import Image
from safetensors.torch import load_file

import stratagem
from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal
from stratagem.core.images import Images, read_images
from stratagem.core.problem import Problem
from stratagem.core.prompts import PromptFormat
from stratagem.core.training import TrainingSample
from stratagem.core.trajectory import Span
from stratagem.engines.embedded.continuous_batching import ContinuousBatchDecoder
from stratagem.models.devices import EngineConfig
from stratagem.models.loading import load_model, load_prompter
from stratagem.models.vision import tower
from stratagem.trainer.logprob_model import LogprobModel
from stratagem.trainer.packing import TreePack
from tests.launch import on_two_ranks
from tests.seeing import SMOL_VLM, noise, save_tiny_qwen_vl
from tests.stand_ins import ChatApi
from tests.support import UNSCORED, sample, sampler_for, together

ENGINE = EngineConfig(device="cpu", dtype="float32")


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return save_tiny_qwen_vl(tmp_path_factory.mktemp("qwen-vl"))


def opened(name):
    options = {"do_image_splitting": False} if name == SMOL_VLM else {}
    model, format = load_model(name, ENGINE), PromptFormat(instruction="", image_options=options)
    if name == SMOL_VLM:
        # The other layers take seconds, and test no more of our code.
        del model.model.vision_model.encoder.layers[1:], model.model.text_model.layers[4:]
        model.config.text_config.num_hidden_layers = 4
    return model, load_prompter(name, format, ENGINE)


def asking(*images):
    return Problem(id="1", question="<image>What is it?", images=images)


@torch.no_grad()
def plain_logprobs(model, inputs, span):
    """From the whole model's own forward pass."""
    ids = torch.cat([inputs["input_ids"], torch.tensor([span.ids])], dim=1)
    inputs = {name: t for name, t in inputs.items() if name != "attention_mask"} | {
        "input_ids": ids
    }
    if "mm_token_type_ids" in inputs:
        inputs["mm_token_type_ids"] = (ids == model.config.image_token_id).int()
    logits = model(**inputs, use_cache=False).logits[0, -len(span.ids) - 1 : -1]
    return (logits / span.temperature).log_softmax(-1)[range(len(span.ids)), span.ids].tolist()


@pytest.mark.parametrize("real", [False, True], ids=["tiny Qwen2.5-VL", "SmolVLM"])
def test_sampler_and_trainer_agree_with_the_model_follow_the_image_and_encode_it_once(qwen, real):
    model, prompter = opened(SMOL_VLM if real else qwen)
    problems = [asking(noise(0)), asking(noise(1))]
    problems += [] if real else [asking(noise(2, 56, 140), noise(3)), asking()]
    prompts = [prompter.prompt(problem) for problem in problems]
    inputs = [
        p.images.inputs() if p.images else {"input_ids": torch.tensor([p.ids])} for p in prompts
    ]
    encodings = []
    hook = next(iter(tower(model).values())).register_forward_hook(lambda *_: encodings.append(1))
    sampler, scorer = sampler_for(model, prompter), LogprobModel(model, prompter.vocabulary)
    pairs = [(at, prompter.prompt(problems[at])) for at in range(len(problems)) for _ in range(2)]
    spans = together(
        *(sample(sampler, [p], 3 + n % 3, n, temperature=1.3) for n, (_, p) in enumerate(pairs))
    )
    scored = scorer.logprobs(
        [TrainingSample.of((p, span)) for (_, p), span in zip(pairs, spans, strict=True)]
    )
    assert len(encodings) == sum(bool(problem.images) for problem in problems)
    hook.remove()

    for (at, _), span, trained in zip(pairs, spans, scored, strict=True):
        assert trained == pytest.approx(span.logprobs, abs=1e-3)
        if not real or span is spans[0]:
            assert span.logprobs == pytest.approx(plain_logprobs(model, inputs[at], span), abs=1e-3)
    assert prompts[0].ids == prompts[1].ids
    [elsewhere] = scorer.logprobs([TrainingSample.of((prompts[1], spans[0]))])
    assert elsewhere != pytest.approx(scored[0], abs=1e-2)


@pytest.mark.parametrize("real", [False, True], ids=["tiny Qwen2.5-VL", "SmolVLM"])
def test_text_takes_the_fast_path_before_and_after_an_image(qwen, real):
    model, prompter = opened(SMOL_VLM if real else qwen)
    sampler, scorer = sampler_for(model, prompter), LogprobModel(model, prompter.vocabulary)
    text = Problem(id="2", question="What is 2 and 3?")
    for problem in (text, asking(noise(0)), text):
        prompt = prompter.prompt(problem)
        spans = together(*(sample(sampler, [prompt], 4, seed) for seed in range(2)))
        samples = [TrainingSample.of((prompt, span)) for span in spans]
        inputs = (
            prompt.images.inputs() if prompt.images else {"input_ids": torch.tensor([prompt.ids])}
        )
        expected = pytest.approx(plain_logprobs(model, inputs, spans[1]), abs=1e-3)
        assert spans[1].logprobs == expected
        assert scorer.logprobs(samples)[1] == expected
        assert isinstance(sampler.decoder, ContinuousBatchDecoder) == (problem is text)
        assert isinstance(scorer.packs(samples)[0], TreePack) == (problem is text)


def test_an_image_that_arrives_while_text_is_decoded_waits_its_turn(qwen):
    model, prompter = opened(qwen)
    sampler = sampler_for(model, prompter)
    text, image = (
        prompter.prompt(Problem(id="2", question="Hi?")),
        prompter.prompt(asking(noise(0))),
    )

    async def late():
        await sample(sampler, [text], 1, 5)
        return await sample(sampler, [image], 4, 1)

    mixed = together(sample(sampler, [text], 9, 0), late())
    alone = [
        together(sample(sampler, [p], n, seed))[0] for p, n, seed in [(text, 9, 0), (image, 4, 1)]
    ]
    assert [span.ids for span in mixed] == [span.ids for span in alone]


def test_a_sampled_placeholder_is_a_token_like_any_other(qwen):
    model, prompter = opened(qwen)
    prompt = prompter.prompt(asking(noise(0)))
    stray = Span(role="step", ids=(model.config.image_token_id, 9), weight=1, logprobs=(0, 0))
    [after] = together(sample(sampler_for(model, prompter), [prompt, stray]))
    row = TrainingSample.of((prompt, stray, after), pg=1.0)
    scorer = LogprobModel(model, prompter.vocabulary)
    assert scorer.logprobs([row])[0][2:] == pytest.approx(after.logprobs, abs=1e-4)
    scorer.backward([row], lambda _: lambda __, logprobs: logprobs.sum())
    assert model.lm_head.weight.grad.isfinite().all()


def test_an_image_is_never_cut_and_its_places_are_counted(qwen):
    prompter = opened(qwen)[1]
    assert prompter.too_long([asking(noise(0)), asking(noise(0, 980, 980))]) == [False, True]
    written = prompter.prompt(replace(asking(noise(0)), question="Is <|image_pad|> it?"))
    assert written.ids.count(421) == 6
    prompter.tokenizer.chat_template = "{{ messages[0].content }}"
    with pytest.raises(StratagemError, match="0 places for 1 images"):
        prompter.prompt(asking(noise(5)))


def test_another_processors_option_is_named(qwen):
    prompter = load_prompter(qwen, PromptFormat(image_options={"do_image_splitting": 0}), ENGINE)
    with pytest.raises(StratagemError, match=r"does not take prompt\.image_options"):
        prompter.prompt(asking(noise(0)))


@pytest.mark.parametrize(
    ("content", "message"), [(None, "not a file"), (noise(0)[:200], "damaged")]
)
def test_a_missing_or_corrupt_image_names_its_row(qwen, tmp_path, content, message):
    (tmp_path / "good.png").write_bytes(noise(0))
    if content:
        (tmp_path / "bad.png").write_bytes(content)
    rows = [{"question": "What?", "answer": 1, "image": f"{name}.png"} for name in ("good", "bad")]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(StratagemError, match=rf"rows\.jsonl, \w+ 2: .*bad\.png is {message}"):
        stratagem.evaluate(qwen, tmp_path / "rows.jsonl")


def test_a_text_model_refuses_images_and_transparency_is_white(guesser, tmp_path):
    with pytest.raises(StratagemError, match="text only"):
        stratagem.Solver(guesser).solve(asking(noise(0)))
    Image.new("RGBA", (4, 4)).save(tmp_path / "clear.png")
    [image] = Images(read_images([str(tmp_path / "clear.png")])).decoded()
    assert image.getpixel((0, 0)) == (255, 255, 255)


def test_every_strategy_shows_the_image(qwen):
    solver = stratagem.Solver(
        qwen, overrides={"prompt.max_tokens": 6, "prompt.answer_tokens": 2, "budget": 2}
    )
    for name in UNSCORED:
        first, second = (
            solver.solve(asking(noise(0, *size)), strategy=name) for size in ((84, 56), (336, 336))
        )
        # Later requests depend on what the model wrote.
        small, large = (next(iter(each["prompt_tokens"].values())) for each in (first, second))
        assert large > small + 120


def test_an_endpoint_is_sent_the_image():
    with ChatApi(lambda _: (200, {"choices": [{"message": {"content": "\\boxed{1}"}}]})) as api:
        assert stratagem.Solver(api.url).solve(asking(noise(0)))["answer"] == "1"
    assert api.requests[-1][1]["messages"][0]["content"][0]["image_url"]["url"].startswith(
        "data:image/png"
    )


def test_sft_search_and_rl_teach_what_only_the_image_tells_on_one_rank_or_two(qwen, tmp_path):
    """Both stages validate. Two ranks take over for SFT's last steps."""
    for split, numbers in (("train", range(24)), ("test", range(30, 38))):
        rows = [
            {"question": f"Ada has {n // 2}.", "image": f"{n % 2}.png", "answer": n % 2 + 1}
            | {"plan": "Look.", "execution": f"1. Look.\n\\boxed{{{n % 2 + 1}}}"}
            for n in numbers
        ]
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for number in range(2):
        (tmp_path / f"{number}.png").write_bytes(noise(number))
    actions = {"A": {"prompt": "<EXPLORATION>"}}
    stages = {
        "data": {"kind": "synthesis", "writer": "data"},
        "sft": {
            "kind": "sft",
            "tags": "tokens",
            "batch": 6,
            "steps": 100,
            "lr": 0.02,
            "validate_every": 99,
        },
        "library": {
            "kind": "library",
            "seeds": 2,
            "iterations": 1,
            "pcc": "lexical",
            "actions": actions,
        },
        "rl": {
            "kind": "rl",
            "steps": 2,
            "batch": 3,
            "rollouts": 4,
            "temperature": 2,
            "kl": 0.1,
            "lora": {"rank": 2},
        },
        "after": {"kind": "eval"},
    }
    data = {"train": str(tmp_path / "train.jsonl"), "eval": str(tmp_path / "test.jsonl")}
    document = {
        "model": qwen,
        "data": data,
        "prompt": {"instruction": "", "max_tokens": 30, "answer_cue": ""},
        "stages": stages,
    }
    (tmp_path / "recipe.toml").write_text(
        tomlkit.dumps(document | {"engine": {"dtype": "float32"}})
    )

    def stop(metrics):
        if metrics["step"] == 96:
            raise stratagem.StopRun

    recipe, one, two = (tmp_path / name for name in ("recipe.toml", "one", "two"))
    stratagem.run(recipe, one, callbacks=[stop])
    on_two_ranks("stratagem", "run", recipe, "--out", shutil.copytree(one, two))
    before, norms = load_file(f"{qwen}/model.safetensors"), []
    for run in (one, two):
        done = stratagem.run(recipe, run)["stages"]
        assert (done["sft"]["kept"], done["after"]["accuracy"]) == ("trained", 1)
        assert done["rl"]["validation"]["given"]["trained"]["accuracy"] == 1
        assert all(step["logprob_gap"] < 1e-4 for step in Journal(run / "rl" / "metrics.jsonl"))
        norms.append([step["grad_norm"] for step in Journal(run / "sft" / "metrics.jsonl")])
        for model in run.glob("*/**/model/model.safetensors"):
            after = load_file(model)
            assert {after[name].equal(t) for name, t in before.items() if "visual" in name} == {
                True
            }
    assert norms[1] == pytest.approx(norms[0], rel=1e-2)
