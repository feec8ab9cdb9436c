"""vLLM's protocol, against a local stand-in that really samples."""

import itertools
import time
from functools import partial

import pytest

import stratagem
from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal
from stratagem.core.sampler import SamplingParams
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import all_of
from stratagem.engines.vllm import servers
from stratagem.engines.vllm.servers import ServerEngine
from stratagem.methods.plain import Plain
from stratagem.models.devices import VllmConfig
from stratagem.rl.lookahead import Lookahead, Place
from stratagem.trainer.trainer import Trainer
from tests.runs.test_run import ONLY_RL
from tests.stand_ins import Vllm
from tests.support import (
    injected,
    sample,
    sampler_for,
    save_tiny_model,
    tiny_model,
    tiny_prompter,
    together,
)

SMALL = {
    "prompt.max_tokens": 2,
    "prompt.answer_cue": "",
    "stages.rl.steps": 3,
    "stages.rl.lr": 0.03,
    "stages.rl.rewards": lambda problem, response: derive_seed(response) % 2,
    "stages.rl.batch": 4,
    "stages.rl.rollouts": 4,
    "stages.rl.checkpoint_every": 1,
}
LORA = {"stages.rl.lora.rank": 2}
ADAPTER = LORA | {"engine.vllm.weights": "adapter"}


@pytest.fixture(scope="module")
def untaught(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("untaught"), num_hidden_layers=1)


def train(recipe, out, *servers, **changes):
    engine = {"engine.sampler": "vllm", "engine.vllm.servers": [server.url for server in servers]}
    stratagem.run(recipe, out, ONLY_RL | SMALL | engine | {"model": servers[0].name} | changes)
    return list(Journal(out / "rl" / "metrics.jsonl"))


@pytest.mark.parametrize("changes", [{}, LORA, ADAPTER], ids=["full", "merged", "adapter"])
def test_two_servers_follow_the_trainers_weights(recipe, untaught, tmp_path, changes):
    with Vllm(untaught) as first, Vllm(untaught) as second:
        steps = train(recipe, tmp_path, first, second, **changes)
    assert all(step["logprob_gap"] < 1e-4 < step["grad_norm"] for step in steps)
    bodies = [
        [body for path, body in s.requests if path == "/v1/completions"] for s in (first, second)
    ]
    seeds = [body["seed"] for each in bodies for body in each if body["temperature"] == 0.8]
    assert min(map(len, bodies)) > 16
    assert len(set(seeds)) == len(seeds) >= 3 * 4 * 4
    explicit = {
        "top_p": 0.95,
        "top_k": -1,
        "min_p": 0,
        "repetition_penalty": 1,
        "add_special_tokens": False,
    }
    assert any(body.items() >= explicit.items() for body in bodies[0])
    assert len(first.models) == 1 + (changes is ADAPTER)
    assert not (tmp_path / "rl" / ".weights").exists()


@pytest.mark.parametrize(
    ("fault", "changes"),
    [
        ({"updates": 0}, {}),
        ({"updates": 2}, {}),
        ({"updates": 1}, ADAPTER),
        ({"salted": False}, {}),
        ({"updates": 0}, {"stages.rl.lr": 5e-5}),
    ],
    ids=["always", "later", "adapter", "cache", "small updates"],
)
def test_a_server_with_stale_weights_or_cache_stops_the_run(
    recipe, untaught, tmp_path, fault, changes
):
    with (
        Vllm(untaught) as good,
        Vllm(untaught, **fault) as bad,
        pytest.raises(StratagemError, match=f"{bad.url} does not hold this run's weights"),
    ):
        train(recipe, tmp_path, good, bad, **changes)
    assert all(step["logprob_gap"] < 1e-4 for step in Journal(tmp_path / "rl" / "metrics.jsonl"))


def test_a_server_that_dies_mid_step_is_explained_and_a_new_one_gets_the_weights_first(
    recipe, untaught, tmp_path
):
    with Vllm(untaught) as server:
        whole = train(recipe, tmp_path / "whole", server)
    with (
        Vllm(untaught, completions=26) as server,
        pytest.raises(StratagemError, match="no usable reply"),
    ):
        train(recipe, tmp_path / "cut", server)
    done = len(list(Journal(tmp_path / "cut" / "rl" / "metrics.jsonl")))
    with Vllm(untaught, updates=0) as server, pytest.raises(StratagemError, match="does not hold"):
        train(recipe, tmp_path / "cut", server)
    assert all(
        body["temperature"] != 0.8 for path, body in server.requests if "completions" in path
    )
    with Vllm(untaught) as server:
        resumed = train(recipe, tmp_path / "cut", server)
    assert 0 < done < 3
    assert [step["loss"] for step in resumed] == [step["loss"] for step in whole]


def test_a_server_without_the_development_routes_is_told_how_to_start(recipe, untaught, tmp_path):
    with (
        Vllm(untaught, routes=False) as server,
        pytest.raises(StratagemError, match="VLLM_SERVER_DEV_MODE"),
    ):
        train(recipe, tmp_path, server)


def test_an_evaluation_loads_its_own_weights_into_the_server(recipe, guesser, tmp_path):
    data, other = recipe.with_name("test.jsonl"), save_tiny_model(tmp_path)

    def evaluate(server=None):
        engine = {"engine.sampler": "vllm", "engine.vllm.servers": server.url} if server else {}
        return stratagem.evaluate(
            guesser, data, max_tokens=6, limit=3, overrides=engine | {"engine.dtype": "float32"}
        )

    with Vllm(other) as server:
        assert evaluate(server) == evaluate()
    with Vllm(other, updates=0) as server, pytest.raises(StratagemError, match="does not hold"):
        evaluate(server)


def test_both_samplers_agree_on_a_stop_string_inside_a_token_and_on_a_full_context(tmp_path):
    prompter, context = tiny_prompter(), [injected(*range(10, 30))]
    embedded = sampler_for(tiny_model())
    [free] = together(sample(embedded, context, 12, temperature=0))
    stop = prompter.decode(free.ids[3:6])[:-1] or prompter.decode(free.ids[3:6])
    with Vllm(save_tiny_model(tmp_path)) as server:
        served = ServerEngine(prompter, VllmConfig(servers=server.url))
        ours, theirs = (
            together(sample(s, context, 12, temperature=0, stop=(stop,)))[0]
            for s in (embedded, served)
        )
        [full] = together(sample(served, [injected(*[9] * 512)]))
    assert (theirs.ids, theirs.text, theirs.finish) == (ours.ids, ours.text, "stop")
    assert theirs.logprobs == pytest.approx(ours.logprobs, abs=1e-4)
    assert (full.ids, full.finish) == ((), "length")


def test_an_id_that_only_pads_the_vocabulary_ends_the_span(tmp_path):
    with Vllm(save_tiny_model(tmp_path, vocab_size=840)) as server:
        served = ServerEngine(tiny_prompter(), VllmConfig(servers=server.url))
        [span] = together(sample(served, [injected(5, 6)], 30))
    assert (len(span.ids) < 30, max(span.ids, default=0) < 420, span.finish) == (
        True,
        True,
        "length",
    )


def test_two_solvers_on_one_server_each_get_their_own_weights(guesser, tmp_path):
    with Vllm(guesser) as server:
        settings = {
            "engine.sampler": "vllm",
            "engine.vllm.servers": server.url,
            "prompt.max_tokens": 6,
        }
        first, second = (
            stratagem.Solver(m, overrides=settings) for m in (guesser, save_tiny_model(tmp_path))
        )
        replies = [solver.solve("Ada?")["response"] for solver in (first, second, first)]
    assert replies[0] == replies[2] != replies[1]


@pytest.mark.parametrize("changes", [{}, ADAPTER], ids=["full", "adapter"])
def test_with_staleness_a_server_samples_while_the_trainer_works(
    recipe, tmp_path, monkeypatch, changes
):
    model = save_tiny_model(tmp_path / "model", num_hidden_layers=1)
    monkeypatch.setattr(servers, "CHUNK_TOKENS", 1)
    update, during = Trainer.train_step, []

    def awaiting_a_request(trainer, *arguments):
        deadline = time.monotonic() + 20 * (not during)
        while len(server.requests) == released[-1] and time.monotonic() < deadline:
            time.sleep(0.01)
        during.append(len(server.requests) - released[-1])
        return update(trainer, *arguments)

    # The next step's rollouts are longer, so some are unfinished when the first update starts.
    class Growing(Plain):
        async def rollout(self, problem, index, seed):
            written = self.writer.start(problem)
            for _ in range(1 if problem.id == first else 6):
                written = await self.writer.step(
                    written, seed, prompt=" So", max_tokens=1 + (problem.id != first)
                )
            return written

        def learn(self, observations):
            released.append(len(server.requests))

    settings = {"stages.rl.staleness": 1, "stages.rl.method": Growing, "stages.rl.batch": 1}
    settings |= {
        "prompt.max_tokens": 12,
        "stages.rl.rewards": lambda problem, response: next(turns),
    }
    turns = itertools.count()
    stratagem.run(recipe, tmp_path / "order", ONLY_RL | {"stages.rl.batch": 1})
    first = next(iter(Journal(tmp_path / "order" / "rl" / "trajectories.jsonl")))["problem"]
    released = []
    monkeypatch.setattr(Trainer, "train_step", awaiting_a_request)
    with Vllm(model) as server:
        steps = train(recipe, tmp_path / "run", server, model=model, **changes | settings)
    assert (during[0] > 0, during[-1]) == (True, 0)
    assert [step["staleness"]["max"] for step in steps] == [0, 1, 1]
    assert steps[0]["logprob_gap"] < 1e-4 < steps[1]["logprob_gap"]
    assert not any(step["tokens"]["discarded"] for step in steps)


@pytest.mark.parametrize("chunk", [1, 2, 5])
def test_chunks_join_into_the_span_of_one_request(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(servers, "CHUNK_TOKENS", chunk)
    prompter, context = tiny_prompter(), [injected(5, 60, 70)]

    async def in_chunks(params, span=None):
        while not (span and span.finish):
            span = await engine.resume(context, params, span)
        return span

    with Vllm(save_tiny_model(tmp_path)) as server:
        engine = ServerEngine(prompter, VllmConfig(servers=server.url))
        [free] = together(sample(engine, context, 12, temperature=0))
        across = prompter.decode(free.ids[3:6])
        for stop, finish in [((), "length"), ((across,), "stop")]:
            params = SamplingParams(max_tokens=12, seed=0, temperature=0, stop=stop)
            whole, joined = together(engine.sample(context, params), in_chunks(params))
            assert (joined.ids, joined.text, joined.finish) == (whole.ids, whole.text, finish)
            assert joined.logprobs == pytest.approx(whole.logprobs, abs=1e-5)


@pytest.mark.parametrize(("cache_tokens", "most"), [(100_000, 8), (75, 2), (1, 1)])
def test_the_rollouts_under_way_fit_the_servers_cache(tmp_path, monkeypatch, cache_tokens, most):
    monkeypatch.setattr(servers, "CHUNK_TOKENS", 2)
    prompter = tiny_prompter()
    prompter.eos_ids = frozenset()

    async def write(number):
        params = SamplingParams(max_tokens=6, seed=number, temperature=0)
        return await lookahead.sample([injected(*[5 + number] * 20)], params)

    with Vllm(save_tiny_model(tmp_path)) as server:
        server.cache_tokens = cache_tokens
        lookahead = Lookahead(ServerEngine(prompter, VllmConfig(servers=server.url)))

        async def step():
            now = all_of(lookahead.write(Place(1, n), partial(write, n)) for n in range(4))
            later = {Place(2, n): partial(write, 4 + n) for n in range(4)}
            return await lookahead.run_with_prefetch(now, later)

        [spans] = together(step())
    assert [len(span.ids) for span in spans] == [6] * 4
    order = [body["prompt"][0] - 5 for path, body in server.requests if "completions" in path]
    under_way = [len(set(order[: at + 1]) & set(order[at:])) for at in range(len(order))]
    if most < 8:
        assert max(under_way) == most
        # A later step begins only once all of this step's rollouts have.
        assert set(list(dict.fromkeys(order))[:4]) == {0, 1, 2, 3}
    else:
        assert max(under_way) > 2
