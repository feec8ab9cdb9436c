"""Replies that real gateways give, and that are no whole chat completion."""

import json
import time
from http.server import BaseHTTPRequestHandler

import anyio
import pytest

import stratagem
from stratagem.core.errors import StratagemError
from stratagem.engines.endpoint import EndpointConfig, EndpointEngine
from stratagem.evaluation.replies import remarks
from tests.engines.test_endpoint import ASKED, ask
from tests.stand_ins import ChatApi, StandIn
from tests.support import sample, together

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
    [("stop", 1), (None, 1), ("STOP", 1), ("content_filter", 0), ("abort", 0)],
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


def refusal(message, status=400, **fields):
    return status, {"error": {"message": message, **fields}}


def test_a_cap_that_openais_reasoning_uses_up_is_a_cut_reply():
    said = (
        "Could not finish the message because max_tokens or model output limit was reached. "
        "Please try again with higher max_tokens."
    )
    with ChatApi(lambda body: "42" if body["max_tokens"] > 100 else refusal(said)) as api:
        [span] = ask(api, max_tokens=8)
        [result] = stratagem.evaluate(api.url, PROBLEM, max_tokens=50)
    assert (span.text, len(span.ids)) == ("42", 8 + 1)
    assert (result["truncated"], result["only_reasoning"], result["no_answer"]) == (1, 1, 1)
    assert result["tokens_per_problem"] == 50


def test_thinking_that_is_counted_only_in_the_total_is_counted():
    usage = {"prompt_tokens": 20, "completion_tokens": 60, "total_tokens": 265}
    with ChatApi(lambda _: (200, completion(usage=usage))) as api:
        [span] = ask(api)
    assert (len(span.ids), span.context_tokens) == (245, 20)


@pytest.mark.parametrize("param", [None, "temperature"])
@pytest.mark.parametrize(("temperature", "top_p"), [(0, 0.8), (0.9, 1), (0.9, 0.95), (0.9, 0.8)])
def test_a_server_that_takes_temperature_or_top_p_always_gets_the_temperature(
    temperature, top_p, param
):
    both = refusal("`temperature` and `top_p` cannot both be specified.", param=param)
    with ChatApi(lambda body: both if {"temperature", "top_p"} <= body.keys() else "42") as api:
        [span] = ask(api, temperature=temperature, top_p=top_p)
    sent = [(body["temperature"], body.get("top_p")) for _, body in api.requests]
    set_by_user = (temperature, top_p) == (0.9, 0.8)
    assert sent == [(0.9, 0.8)] * set_by_user + [(temperature, None)]
    assert span.left_out == ("top_p",) * set_by_user


def test_a_refused_temperature_is_named_and_other_values_are_still_sent(caplog):
    too_hot = refusal("temperature: range 0..1", param="temperature")
    with ChatApi(lambda body: too_hot if body.get("temperature", 0) > 1 else "42") as api:
        engine = EndpointEngine(api.url, EndpointConfig())
        hot, cold = (together(sample(engine, ASKED, temperature=t))[0] for t in (1.5, 0))
        assert (hot.left_out, cold.left_out) == (("temperature",), ())
        assert api.requests[-1][1]["temperature"] == 0 and "refuses temperature" in caplog.text
        too_hot = refusal("temperature: range 0..1")
        with pytest.raises(StratagemError, match='"temperature": null'):
            ask(api, temperature=1.5)


@pytest.mark.parametrize(
    "fault",
    [
        {"error": {"code": 502, "message": "Provider returned error"}},
        {"error": {"code": 429, "message": "Rate limited upstream"}},
        completion("The answer is 4", "error"),
        {"choices": [{"message": {"content": "\\boxed{4}"}, "error": {"message": "Lost"}}]},
    ],
)
def test_a_providers_fault_inside_a_200_is_retried_and_never_graded(fault):
    with ChatApi(lambda _: "\\boxed{45}" if len(api.requests) == 3 else (200, fault)) as api:
        model = f"{api.url}::model=chatty"
        assert stratagem.Solver(model).solve("?")["answer"] == "45"
        with pytest.raises(StratagemError, match="same command again"):
            stratagem.evaluate(model, PROBLEM)


@pytest.mark.parametrize("answer", [refusal("Slow down", 429), (200, {"error": "Overloaded"})])
def test_retries_outlast_a_minutes_quota_where_the_server_names_no_wait(answer, monkeypatch):
    waited = []

    async def sleep(seconds):
        waited.append(seconds)

    monkeypatch.setattr(anyio, "sleep", sleep)
    with ChatApi(lambda _: "42" if sum(waited) > 65 else answer) as api:
        api.says_when_to_retry = False
        assert ask(api)[0].text == "42"


@pytest.mark.parametrize(
    "answer",
    [
        refusal("request (932 tokens) exceeds the available context size (512 tokens)"),
        refusal("Invalid prompt: it may violate our usage policy.", code="invalid_prompt"),
        refusal("prompt is too long: 210000 tokens > 200000 maximum"),
        refusal("The response was filtered.", code="content_filter", param="prompt"),
        refusal("Your input was flagged by moderation.", 403),
        (200, {"error": {"code": 400, "message": "The maximum context length is 8192 tokens."}}),
        (413, "Request Entity Too Large"),
    ],
)
def test_a_refused_prompt_is_that_problems_failure(answer, caplog):
    problems = [*PROBLEM, {"question": "What is 2 plus 2?", "answer": 4}]
    with ChatApi(lambda body: answer if "40 plus" in str(body) else "\\boxed{4}") as api:
        [result] = stratagem.evaluate(api.url, problems)
    assert (result["accuracy"], result["refused"]) == (0.5, 1)
    assert caplog.text.count("refused 'What is 40 plus 5?") == 1
    assert "refused 1 prompt" in next(remarks([result]))
