"""RL on a real model against a real vLLM. `make test-vllm` runs these.

VLLM_PYTHON names the Python of an environment that has both vLLM and Stratagem.
"""

import json
import os
import subprocess
import time
import urllib.request
from contextlib import contextmanager, nullcontext

import pytest
import tomlkit
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import stratagem
from stratagem.core.files import Journal
from stratagem.core.problem import Problem
from stratagem.core.prompts import PromptFormat
from stratagem.engines.vllm.servers import ServerEngine
from stratagem.models.devices import EngineConfig, VllmConfig
from stratagem.models.loading import load_prompter
from tests.launch import free_port
from tests.seeing import SMOL_VLM, noise
from tests.stand_ins import Vllm
from tests.support import LAST, SMOL, sample, together

PYTHON = os.environ.get("VLLM_PYTHON")
DTYPE = os.environ.get("VLLM_TEST_DTYPE", "float32")
pytestmark = [pytest.mark.vllm, pytest.mark.skipif(not PYTHON, reason="set VLLM_PYTHON")]

LARGEST_GAP = 2e-4 if DTYPE == "float32" else 0.08
ENV = os.environ | {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_SERVER_DEV_MODE": "1",
    "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True",
}
# The second step's rollouts, which are begun first, are still unfinished when the first step ends.
UNEVEN = """
from stratagem import Method

class Uneven(Method):
    first = None

    async def rollout(self, problem, index, seed):
        self.first = self.first or problem.id
        tokens, opening = 80 if problem.id == self.first else 2, "I count to 50: 1, 2, 3, 4,"
        begun = self.writer.start(problem)
        return await self.writer.step(begun, seed, prompt=opening, max_tokens=tokens)
"""


def length(problem, response):
    return len(response) / 100


def write_recipe(folder, vllm, **rl):
    stage = {"kind": "rl", "method": "plain", "steps": 3, "batch": 1, "rollouts": 4, "top_p": 1}
    stage |= {"lr": 1e-5, "schedule": "constant", "rewards": "reward:length"} | LAST | rl
    document = {
        "model": SMOL,
        "data": {"train": "arithmetic::count=8,difficulty=1"},
        "stages": {"rl": stage},
    }
    document |= {"prompt": {"max_tokens": 10, "answer_cue": ""}}
    document |= {"engine": {"sampler": "vllm", "dtype": DTYPE, "vllm": vllm}}
    (folder / "reward.py").write_text("def length(problem, response): return len(response) / 100")
    (folder / "recipe.toml").write_text(tomlkit.dumps(document))
    return folder / "recipe.toml"


def check_steps(out):
    steps = list(Journal(out / "rl" / "metrics.jsonl"))
    print([(step["logprob_gap"], step["seconds"]) for step in steps])
    assert len(steps) > 1
    assert all(step["logprob_gap"] < LARGEST_GAP and step["grad_norm"] > 0 for step in steps)


@contextmanager
def serving(folder, model, *options):
    port, log = free_port(), folder / "server.log"
    command = [PYTHON, "-m", "vllm.entrypoints.openai.api_server", "--model", model, *options]
    command += ["--host", "127.0.0.1", "--port", str(port), "--dtype", DTYPE, "--enforce-eager"]
    command += ["--max-model-len", "512", "--max-num-batched-tokens", "512"]
    command += ["--logprobs-mode", "processed_logprobs"]
    with (
        log.open("w") as file,
        subprocess.Popen(command, env=ENV, stdout=file, stderr=file) as process,
    ):
        try:
            while "startup complete" not in log.read_text():
                assert process.poll() is None, log.read_text()[-4000:]
                time.sleep(1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def untied(tmp_path_factory):
    """A CPU server does not reload a last layer that is tied to the embedding."""
    folder, model = tmp_path_factory.mktemp("untied"), AutoModelForCausalLM.from_pretrained(SMOL)
    model.config.tie_word_embeddings = False
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    for part in (model, AutoTokenizer.from_pretrained(SMOL)):
        part.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def server(untied, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("vllm"), untied, "--enable-lora") as url:
        yield url


def post(url, body):
    request = urllib.request.Request(
        url, json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)


def test_the_stand_ins_replies_are_the_real_servers(server, untied):
    prompter = load_prompter(SMOL, PromptFormat(instruction=""), EngineConfig())
    context = [prompter.prompt(Problem(id="", question="What is the capital of France?"))]
    with Vllm(untied) as stand_in:
        real, mock = (
            ServerEngine(prompter, VllmConfig(servers=url)) for url in (server, stand_in.url)
        )
        assert real.names == mock.names
        for cap, stop, finish in [(24, (), "eos"), (3, (), "length"), (24, ("l of Fr",), "stop")]:
            theirs, ours = (
                together(sample(s, context, cap, temperature=0, stop=stop))[0] for s in (real, mock)
            )
            assert (theirs.ids, theirs.text, theirs.finish) == (ours.ids, ours.text, finish)
            assert theirs.logprobs == pytest.approx(ours.logprobs, abs=10 * LARGEST_GAP)
        reload = {"method": "reload_weights", "kwargs": {"weights_path": untied}}
        assert post(f"{server}/collective_rpc", reload) == post(
            f"{stand_in.url}/collective_rpc", reload
        )


@pytest.mark.parametrize(
    ("weights", "rl"),
    [("disk", {}), ("adapter", {"lora": {"rank": 8}, "lr": 3e-4})],
    ids=["full", "lora"],
)
def test_a_server_follows_the_changing_weights(server, untied, tmp_path, weights, rl):
    recipe = write_recipe(tmp_path, {"servers": server, "weights": weights}, **rl)
    stratagem.run(recipe, tmp_path / "run", {"model": untied, "stages.rl.rewards": length})
    check_steps(tmp_path / "run")


def test_with_staleness_rollouts_in_flight_go_on_under_new_weights(
    server, untied, tmp_path, monkeypatch
):
    monkeypatch.setattr("stratagem.engines.vllm.servers.CHUNK_TOKENS", 3)
    recipe = write_recipe(tmp_path, {"servers": server}, staleness=1, steps=4)
    stratagem.run(recipe, tmp_path / "run", {"model": untied, "stages.rl.rewards": length})
    steps = list(Journal(tmp_path / "run" / "rl" / "metrics.jsonl"))
    assert [step["staleness"]["max"] for step in steps] == [0, 1, 1, 1]
    assert steps[0]["logprob_gap"] < LARGEST_GAP < steps[1]["logprob_gap"]


def test_a_server_tells_the_size_of_its_cache(server):
    prompter = load_prompter(SMOL, PromptFormat(), EngineConfig())
    # VLLM_CPU_KVCACHE_SPACE, over the model's 11,520 keys and values for a token.
    size = 2**30 / (11_520 * getattr(torch, DTYPE).itemsize)
    found = ServerEngine(prompter, VllmConfig(servers=server)).cache_tokens
    assert found == pytest.approx(0.8 * size, rel=0.05)


def test_inside_the_process_an_update_pauses_whole_requests(tmp_path):
    (tmp_path / "uneven.py").write_text(UNEVEN)
    recipe = write_recipe(tmp_path, {}, staleness=1, steps=2, method="uneven:Uneven")
    command = [PYTHON, "-m", "stratagem", "run", recipe, "--out", "run"]
    subprocess.run([*command, "--set", "prompt.max_tokens=120"], cwd=tmp_path, env=ENV, check=True)
    first, second = Journal(tmp_path / "run" / "rl" / "metrics.jsonl")
    assert first["logprob_gap"] < LARGEST_GAP
    # Rollouts that were paused have tokens of both versions, and none is sampled twice.
    assert 0 < second["staleness"]["mean"] < 1
    rollouts = Journal(tmp_path / "run" / "rl" / "trajectories.jsonl")
    written = sum(len(each["spans"][-1]["ids"]) for each in rollouts)
    assert first["tokens"]["sampled"] + second["tokens"]["sampled"] == written


def test_an_engine_inside_the_process_follows_the_changing_weights(tmp_path):
    recipe = write_recipe(tmp_path, {})
    subprocess.run(
        [PYTHON, "-m", "stratagem", "run", recipe, "--out", "run"],
        cwd=tmp_path,
        env=ENV,
        check=True,
    )
    check_steps(tmp_path / "run")


@pytest.mark.parametrize("served", [True, False], ids=["server", "inside"])
def test_images_reach_vllm_as_they_reach_the_trainer(tmp_path, served):
    (tmp_path / "a.png").write_bytes(noise(0))
    (tmp_path / "data.jsonl").write_text(
        '{"question": "Describe it.", "answer": 1, "image": "a.png"}'
    )
    whole = '{"do_image_splitting": false}'
    options = [
        "--enable-scale-out",
        "--mm-processor-kwargs",
        whole,
        "--limit-mm-per-prompt",
        '{"image": 1}',
    ]
    with serving(tmp_path, SMOL_VLM, *options) if served else nullcontext() as url:
        recipe = write_recipe(
            tmp_path, {"servers": url} if url else {"context": 512}, steps=2, temperature=1.3
        )
        changes = [
            f"model={SMOL_VLM}",
            "data.train=data.jsonl",
            "prompt.image_options={do_image_splitting=false}",
        ]
        command = [
            PYTHON,
            "-m",
            "stratagem",
            "run",
            recipe,
            "--out",
            "run",
            *(f"--set={c}" for c in changes),
        ]
        subprocess.run(command, cwd=tmp_path, env=ENV, check=True)
    check_steps(tmp_path / "run")
