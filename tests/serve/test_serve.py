"""The official client against the server, on loopback."""

import asyncio
import json
import re
import socket
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import openai
import pytest

import stratagem
from stratagem.cli.main import app
from stratagem.core.errors import StratagemError
from stratagem.serve.protocol import ApiError, ChatRequest
from stratagem.serve.relay import Relay
from stratagem.serve.worker import Limits, Worker
from tests.launch import Process
from tests.support import tiny_model, tiny_tokenizer

create_app = pytest.importorskip("stratagem.serve.app").create_app
uvicorn = pytest.importorskip("uvicorn")

KEY = "sesame"
SMALL = {"prompt.max_tokens": 24, "prompt.answer_tokens": 2, "engine.dtype": "float32"}
QUESTION = "Ada has 600 apples."
ASKED = [{"role": "user", "content": QUESTION}]


@contextmanager
def serving(model, key=KEY, body_bytes=20000, queue=128, **options):
    worker = Worker(str(model), Limits(body_bytes, 32, queue), **options)
    app = create_app(worker, worker.name, key)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        try:
            yield openai.OpenAI(base_url=url, api_key=KEY, max_retries=0, timeout=120)
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def client(plan_run):
    with serving(plan_run) as client:
        yield client


def save_endless(folder, template=None):
    """A model that never ends its turn."""
    tokenizer = tiny_tokenizer(template)
    tokenizer.eos_token = tokenizer.pad_token = None
    tiny_model(eos_token_id=None, max_position_embeddings=100_000).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    """The real command, with a queue of two."""
    model = save_endless(tmp_path_factory.mktemp("endless"))
    command = ["stratagem", "serve", "--model", model, "--port", "0"]
    command += ["--max-queue", "2", "--max-tokens", "90000", "--max-body", "20000"]
    with Process(*command, env={"STRATAGEM_API_KEY": KEY}) as server:
        url = server.wait_until(lambda: re.search(r"(http://\S+)\s", server.stderr))[1]
        yield openai.OpenAI(base_url=url, api_key=KEY, max_retries=0, timeout=120)


@pytest.fixture(scope="module")
def keyless(tmp_path_factory):
    """A small cap and no key. The model never ends its turn, and its template takes a variable."""
    template = "{{ mood }}{% for m in messages %}{{ m.content }}\\n{% endfor %}"
    folder = save_endless(tmp_path_factory.mktemp("keyless"), template)
    with serving(folder, None, overrides=SMALL) as client:
        client.model_folder = folder
        yield client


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


def test_it_listens_on_loopback_and_lists_its_strategies(client, endless):
    assert endless.base_url.host == "127.0.0.1"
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
        (body(n=33), 400),
        (body(n=5, budget=8), 400),
        (body(model="planner:plan-vote@many"), 400),
        (body(messages=[*ASKED, *[{"role": "assistant", "content": "Hi"}] * 2]), 400),
        (body(chat_template_kwargs={"chat_template": "{{ messages[0].content }}"}), 400),
        (body(chat_template_kwargs={"tokenize": True}), 400),
        (body(chat_template_kwargs={"mood": [1]}), 400),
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


def test_a_wrong_key_or_route_or_too_long_a_body_is_refused(endless):
    with pytest.raises(openai.APIStatusError, match="20000 bytes"):
        chat(endless, user="x" * 30000)
    with pytest.raises(openai.AuthenticationError):
        chat(endless.with_options(api_key="guess"))
    with pytest.raises(openai.NotFoundError, match="chat/completions"):
        endless.embeddings.create(model="planner", input="Ada")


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


def test_a_taken_port_is_explained():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(StratagemError, match="--port"),
    ):
        app(
            ["serve", "--model", "any", "--port", str(taken.getsockname()[1])],
            standalone_mode=False,
        )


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


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "shop.example", "Origin": "http://shop.example"}, 403),
        ({"Host": "localhost.shop.example:8000"}, 403),
        ({"Origin": "https://shop.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain;charset=UTF-8"}, 415),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 200),
        ({"Host": "host.docker.internal:8000"}, 200),
        ({}, 200),
    ],
)
def test_a_keyless_server_refuses_what_a_web_page_can_send(keyless, headers, status):
    with closing(HTTPConnection("127.0.0.1", keyless.base_url.port)) as connection:
        connection.request("POST", "/v1/chat/completions", body(max_tokens=1), headers)
        assert connection.getresponse().status == status


def test_the_servers_cap_is_a_limit(keyless):
    assert chat(keyless, max_tokens=100).stratagem["tokens"]["step"] == 24


@pytest.mark.parametrize(
    ("model", "at"),
    [("self-consistency@3", 3), ("plan-vote@3", 3), ("templates@1", 3), ("templates@1", 45)],
)
def test_a_stop_ends_every_rollout_of_a_vote(keyless, model, at):
    whole = chat(keyless, model, seed=0, temperature=0)
    text = whole.choices[0].message.content
    cut = chat(keyless, model, seed=0, temperature=0, stop=text[at : at + 2])
    assert cut.choices[0].message.content == text.partition(text[at : at + 2])[0]
    spent = cut.stratagem["tokens"]
    assert spent.get("step", 0) + spent.get("execution", 0) + spent.get("answer", 0) <= 3 * 5
    assert spent.get("plan") == whole.stratagem["tokens"].get("plan")


@pytest.mark.parametrize(
    "model", ["planner:self-consistancy", "other:Self_Consistency@4", "self-consistancy"]
)
def test_a_misspelt_strategy_is_refused_with_a_suggestion(client, model):
    with pytest.raises(openai.BadRequestError, match=r"Did you mean .*self-consistency"):
        chat(client, model)


def test_a_foreign_name_gets_the_servers_strategy(keyless):
    assert chat(keyless, "llama3:latest", max_tokens=1).stratagem["strategy"] == "greedy"


@pytest.mark.parametrize("model", ["greedy", "self-consistency@2"])
def test_a_last_assistant_turn_is_continued_and_not_repeated(keyless, model):
    begun = [*ASKED, {"role": "assistant", "content": "Well, END"}]
    reply = chat(keyless, model, begun, temperature=0, stop="END")
    expected = stratagem.Solver(keyless.model_folder, overrides=SMALL).solve(
        stratagem.Problem(id="", question=QUESTION, prefill="Well, END")
    )
    assert "Well, END" + reply.choices[0].message.content == expected["response"]


def test_several_choices_are_sampled_apart_and_all_counted(keyless):
    one, two = (chat(keyless, "sample", seed=0, n=n) for n in (1, 2))
    texts = [choice.message.content for choice in two.choices]
    assert one.choices[0].message.content == texts[0] != texts[1]
    assert two.usage.completion_tokens > one.usage.completion_tokens + 20
    streamed, ends = ["", ""], {}
    for chunk in chat(keyless, "sample", seed=0, n=2, stream=True):
        [choice] = chunk.choices
        streamed[choice.index] += choice.delta.content or ""
        ends[choice.index] = choice.finish_reason
    assert (streamed, ends) == (texts, {0: "length", 1: "length"})


def test_a_requests_template_variables_apply_to_it_alone(keyless):
    variables = [{}, {"chat_template_kwargs": {"mood": "Very calm indeed."}}, {}]
    read = [chat(keyless, max_tokens=1, extra_body=v).usage.prompt_tokens for v in variables]
    assert read[0] == read[2] < read[1]


def test_a_model_is_retrieved_by_its_name(client):
    assert client.models.retrieve("planner:plan-vote").id == "planner:plan-vote"
    with pytest.raises(openai.NotFoundError, match="Did you mean"):
        client.models.retrieve("plannre")


@pytest.mark.parametrize("stop", [list("abcde"), "", [1]])
def test_bad_stops_are_explained_in_plain_words(stop):
    with pytest.raises(ApiError) as caught:
        ChatRequest.read(body(stop=stop))
    error = caught.value.body["error"]
    assert (error["param"], "a list of at most 4" in error["message"]) == ("stop", True)
