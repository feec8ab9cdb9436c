"""Replies that real gateways give, and that are no whole chat completion."""

import json
import time
from http.server import BaseHTTPRequestHandler

import pytest

import stratagem
from stratagem.core.errors import StratagemError
from tests.engines.test_endpoint import ask
from tests.stand_ins import ChatApi, StandIn

PROBLEM = [{"question": "What is 40 plus 5?", "answer": 4}]


def completion(content="42", finish="stop", usage=None, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish}
    usage = {"prompt_tokens": 5, "completion_tokens": 1} if usage is None else usage
    return {"choices": [choice], "usage": usage}


def raw(write):
    """A server that says 200, and lets `write(send, number)` give the body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            api.requests.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            write(self.wfile.write, len(api.requests))

        def log_message(self, *_):
            pass

    api = StandIn()
    api.RequestHandlerClass = Handler
    return api


WHOLE = json.dumps(completion()).encode()


def test_json_that_is_cut_short_is_retried_and_the_tries_are_counted():
    with raw(lambda send, number: send(WHOLE if number == 2 else WHOLE[:20])) as api:
        assert ask(api)[0].text == "42"
        with pytest.raises(StratagemError, match="no usable reply, in 2 tries"):
            ask(api, config={"retries": 1})
    assert len(api.requests) == 4


def test_the_timeout_bounds_a_reply_that_drips_in():
    def drip(send, _):
        for byte in WHOLE:
            send(bytes([byte]))
            time.sleep(0.05)

    with raw(drip) as api, pytest.raises(StratagemError, match=r"in 0\.5 s, in 1 try"):
        ask(api, config={"timeout": 0.5, "retries": 0})


@pytest.mark.parametrize("error", [{"message": "Out of credit"}, "Out of credit"])
def test_an_error_under_status_200_is_given_in_the_servers_words(error):
    with (
        ChatApi(lambda _: (200, {"error": error})) as api,
        pytest.raises(StratagemError, match="Out of credit"),
    ):
        ask(api)


@pytest.mark.parametrize(
    ("finish", "whole"),
    [("stop", 1), (None, 1), ("STOP", 1), ("content_filter", 0), ("abort", 0), ("error", 0)],
)
def test_a_reply_that_was_broken_off_is_not_graded_as_whole(finish, whole, caplog):
    with ChatApi(lambda _: (200, completion("The answer is 4", finish))) as api:
        [result] = stratagem.evaluate(api.url, PROBLEM, overrides={"prompt.answer_cue": ""})
    assert (result["accuracy"], result["truncated"]) == (whole, 1 - whole)
    assert ("broke off" in caplog.text) != whole


def test_parts_of_content_are_joined():
    parts = [{"type": "text", "text": "4"}, {"type": "text", "text": "2"}]
    with ChatApi(lambda _: (200, completion(parts))) as api:
        assert ask(api)[0].text == "42"


@pytest.mark.parametrize("entry", [{"name": "a"}, {"id": None}, "a"])
def test_a_listed_model_without_an_id_is_explained(entry):
    api = StandIn()
    api.answer = lambda *_: (200, {"data": [entry]})
    with api, pytest.raises(StratagemError, match="::model=NAME"):
        stratagem.Solver(api.url).solve("?")


@pytest.mark.parametrize("key", ["prompt_tokens", "completion_tokens"])
@pytest.mark.parametrize("count", ["many", -9, 10**15, [1], float("inf")])
def test_a_count_of_tokens_that_cannot_be_right_is_estimated(key, count, caplog):
    usage = {"prompt_tokens": 90, "completion_tokens": 90, "completion_tokens_details": "none"}
    with ChatApi(lambda _: (200, completion("12345678", usage=usage | {key: count}))) as api:
        [span] = ask(api)
    assert (len(span.ids), span.context_tokens, "estimated" in caplog.text) == (2, 5, True)


def test_half_of_a_surrogate_pair_is_replaced_as_it_arrives():
    def reply(body):
        return 200, completion("4}$" if body["messages"][1:] else "Hm \ud83d", usage={})

    with ChatApi(reply) as api:
        solution = stratagem.Solver(api.url).solve("?")
    assert (solution["response"][:4], solution["answer"]) == ("Hm \ufffd", "4")


def test_a_reply_of_reasoning_alone_is_warned_of(caplog):
    with ChatApi(lambda _: (200, completion(None, reasoning_content="It is 4."))) as api:
        [result] = stratagem.evaluate(api.url, PROBLEM)
    assert (result["only_reasoning"], "reasoning and no text" in caplog.text) == (1, True)
