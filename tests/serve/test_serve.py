"""The official client against a real `stratagem serve` process."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import stratagem
from stratagem.serve.protocol import ApiError, ChatRequest
from stratagem.serve.relay import Relay
from stratagem.serve.worker import Limits, Worker
from tests.support import tiny_model, tiny_tokenizer

pytest.importorskip("fastapi")

KEY = "sesame"
QUESTION = "Ada has 600 apples."
ASKED = [{"role": "user", "content": QUESTION}]


def serving(model, *options):
    command = [sys.executable, "-m", "stratagem", "serve", "--model", str(model), "--port", "0"]
    env = os.environ | {"STRATAGEM_API_KEY": KEY}
    with subprocess.Popen(
        [*command, *options], env=env, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url = next(
                found[0] for line in server.stderr if (found := re.search(r"http://\S+", line))
            )
            yield openai.OpenAI(base_url=url, api_key=KEY, max_retries=0, timeout=120)
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def client(plan_run):
    yield from serving(plan_run, "--max-body", "20000")


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    """A model that never ends its turn, behind a queue of two."""
    folder, tokenizer = tmp_path_factory.mktemp("endless"), tiny_tokenizer(None)
    tokenizer.eos_token = tokenizer.pad_token = None
    tiny_model(eos_token_id=None, max_position_embeddings=100_000).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    yield from serving(folder, "--max-queue", "2", "--max-tokens", "90000")


def chat(client, model="planner", messages=ASKED, **options):
    return client.chat.completions.create(model=model, messages=messages, **options)


def health(client):
    with urllib.request.urlopen(str(client.base_url).replace("/v1/", "/health")) as reply:
        return json.load(reply)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_it_listens_on_loopback_and_lists_its_strategies(client):
    assert client.base_url.host == "127.0.0.1"
    names = {model.id for model in client.models.list()}
    assert {"planner", "planner:plan-cluster"} < names
    assert "planner:plan-score" not in names


def test_a_request_chooses_its_strategy_and_usage_counts_every_token(client, plan_run):
    expected = stratagem.Solver(plan_run).solve(QUESTION, strategy="plan-vote", budget=6)
    by_field = chat(client, seed=0, extra_body={"strategy": "plan-vote", "budget": 6})
    for reply in (by_field, chat(client, "planner:plan-vote@6", seed=0)):
        assert reply.choices[0].message.content == expected["response"]
        assert reply.usage.completion_tokens == sum(expected["tokens"].values())
        assert reply.usage.prompt_tokens == sum(expected["prompt_tokens"].values())
        assert reply.stratagem["answer"] == expected["answer"]


@pytest.mark.parametrize("model", ["greedy", "planner:plan-vote"])
@pytest.mark.parametrize("stop", [None, "boxed"])
def test_a_stream_is_the_same_reply_in_pieces(client, model, stop):
    whole = chat(client, model, seed=1, stop=stop)
    *chunks, last = chat(
        client, model, seed=1, stop=stop, stream=True, stream_options={"include_usage": True}
    )
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert (text, last.usage) == (whole.choices[0].message.content, whole.usage)
    assert ("boxed" in text, chunks[-1].choices[0].finish_reason) == (not stop, "stop")
    assert (len(chunks) > 6) == (model == "greedy")


def test_earlier_turns_and_the_cap_are_honoured(client):
    earlier = [
        {"role": "system", "content": "Be kind."},
        *ASKED,
        {"role": "assistant", "content": "So?"},
    ]
    short = chat(client, "greedy", max_tokens=3)
    long = chat(client, "greedy", [*earlier, *ASKED], max_completion_tokens=3)
    assert (short.choices[0].finish_reason, short.stratagem["tokens"]["step"]) == ("length", 3)
    assert long.usage.prompt_tokens > short.usage.prompt_tokens + 20


def test_thirty_two_clients_at_once_all_get_answers(client):
    with ThreadPoolExecutor(32) as pool:
        replies = list(pool.map(lambda seed: chat(client, seed=seed), range(32)))
    assert [reply.stratagem["answer"] in ("1", "2") for reply in replies] == [True] * 32
    assert health(client)["requests"] == 0


def picture(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


def body(**changes):
    return json.dumps({"messages": ASKED, **changes}).encode()


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"{", 400),
        (b"[]", 400),
        (b"\xff\xfe", 400),
        (b"[" * 9000, 400),
        (b'{"messages": [{"role": "user", "content": "\\ud800"}]}', 400),
        (body(messages=[]), 400),
        (body(messages=[{"role": "user", "content": ""}]), 400),
        (body(messages=[{"role": "assistant", "content": "Hi"}]), 400),
        (body(messages=[{"role": "user", "content": [{"type": "image_url"}]}]), 400),
        (body(messages=[{"role": "user", "content": "Ada " * 900}]), 400),
        (body(messages=picture("file:///a.png")), 400),
        (body(messages=picture("data:image/png;base64,AAAA")), 400),
        (body(strategy="plan-clutser"), 400),
        (body(strategy="none", stream=True), 400),
        (body(budget=33), 400),
        (body(budget="4"), 400),
        (body(model="planner:plan-vote@0"), 400),
        (body(model="planner:plan-vote@99"), 400),
        (body(temperature=-1), 400),
        (body(max_tokens=0), 400),
        (body(n=2), 400),
        (body(tools=[{}]), 400),
        (body(user="x" * 30000), 413),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_a_bad_request_gets_an_error_in_openais_shape_and_the_server_goes_on(client, data, status):
    request = urllib.request.Request(
        f"{client.base_url}chat/completions", data, {"Authorization": f"Bearer {KEY}"}
    )
    with pytest.raises(urllib.error.HTTPError) as caught:
        urllib.request.urlopen(request)
    assert caught.value.code == status
    assert json.load(caught.value)["error"].keys() == {"message", "type", "param", "code"}
    assert chat(client, "greedy", max_tokens=1).choices


def test_a_wrong_key_or_route_is_refused(client):
    with pytest.raises(openai.AuthenticationError):
        chat(client.with_options(api_key="guess"))
    with pytest.raises(openai.NotFoundError, match="chat/completions"):
        client.embeddings.create(model="planner", input="Ada")


def test_requests_run_side_by_side_a_full_queue_refuses_and_leaving_frees_the_work(endless):
    stream = chat(endless, stream=True)
    assert any(chunk.choices[0].delta.content for chunk in stream)
    assert chat(endless, max_tokens=2).choices
    with socket.create_connection((endless.base_url.host, endless.base_url.port)) as waiting:
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n"
        waiting.sendall(f"{head}Content-Length: {len(body())}\r\n\r\n".encode() + body())
        until(lambda: health(endless)["requests"] == 2)
        with pytest.raises(openai.RateLimitError):
            chat(endless)
    stream.close()
    until(lambda: health(endless)["requests"] == 0)
    chat(endless, max_tokens=1)
    before = health(endless)["sampled_tokens"]
    spent = chat(endless, max_tokens=5).usage.completion_tokens
    assert health(endless)["sampled_tokens"] == before + spent


def test_a_taken_port_is_explained(client, cli, plan_run):
    done = cli("serve", "--model", plan_run, "--port", client.base_url.port)
    assert (done.returncode, "--port" in done.stderr) == (2, True)


def test_a_stop_string_across_pieces_never_reaches_the_client():
    sent = []
    relay = Relay(sent.append, ["END"])
    for piece in ("one E", "N two EN", "D three"):
        relay.add(piece)
    relay.finish("one EN two END three")
    assert "".join(sent) == relay.text == "one EN two "


@pytest.mark.parametrize("sampling", [(1, 1e-46), (1e-46, 1), (1e-300, 1e-300)])
def test_the_smallest_settings_give_the_likeliest_tokens(client, sampling):
    found = chat(client, "sample", temperature=sampling[0], top_p=sampling[1])
    assert found.choices[0].message == chat(client, "greedy").choices[0].message


def test_sampling_ends_at_a_stop(endless):
    text = chat(endless, max_tokens=20).choices[0].message.content
    stop = re.search("[a-z]{2}", text[5:])[0]
    before = health(endless)["sampled_tokens"]
    reply = chat(endless, max_tokens=400, stop=stop)
    assert reply.choices[0].message.content == text.partition(stop)[0]
    assert health(endless)["sampled_tokens"] - before == reply.usage.completion_tokens <= 20


def test_a_short_request_is_answered_while_a_long_one_is_tokenised(guesser, monkeypatch):
    worker, released = Worker(guesser, Limits(2**20, 1, 8)), threading.Event()
    too_long = worker._prompter.too_long

    def slowly(problems):
        assert len(problems[0].question) < 100 or released.wait(60)
        return too_long(problems)

    def prepared(text):
        request = ChatRequest.read(body(messages=[{"role": "user", "content": text}], max_tokens=2))
        return worker.start(worker.prepare(request, print))

    async def both():
        long = prepared("Ada " * 9000)
        await worker.start((await prepared(QUESTION)).run())
        assert not long.done()
        released.set()
        await long

    monkeypatch.setattr(worker._prompter, "too_long", slowly)
    with pytest.raises(ApiError, match="no room"):
        asyncio.run(both())
