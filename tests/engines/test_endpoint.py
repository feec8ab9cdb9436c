import threading
import time

import pytest

import stratagem
from stratagem.core.errors import StratagemError
from stratagem.core.prompts import PromptFormat
from stratagem.engines.connection import Connection
from stratagem.engines.endpoint import EndpointConfig, EndpointEngine, EndpointPrompter
from stratagem.runs.origin import find_origin
from tests.stand_ins import ChatApi
from tests.support import UNSCORED, sample, together

PROMPTER = EndpointPrompter(PromptFormat(), EndpointConfig())
ASKED = [PROMPTER.chat([{"role": "user", "content": "What is 6 times 7?"}])]
CUED = [*ASKED, PROMPTER.inject("The final answer is $\\boxed{", "cue")]


def ask(api, context=ASKED, count=1, config=None, **params):
    sampler = EndpointEngine(api.url, EndpointConfig(**{"model": "chatty"} | (config or {})))
    return together(*(sample(sampler, context, seed=n, **params) for n in range(count)))


def test_tokens_are_those_that_the_endpoint_reports_and_only_needed_fields_are_sent():
    with ChatApi(lambda _: "It is 42") as api:
        [span] = ask(api, temperature=0.5)
    assert (span.text, len(span.ids), span.context_tokens, span.finish) == ("It is 42", 3, 5, "eos")
    assert api.requests[0][1].keys() == {
        "model",
        "messages",
        "temperature",
        "seed",
        "max_tokens",
    }
    assert "ids" not in span.record()


def test_no_more_requests_are_under_way_than_allowed():
    under_way, most, lock = [0], [0], threading.Lock()

    def slow(_):
        with lock:
            under_way[0] += 1
            most[0] = max(most[0], under_way[0])
        time.sleep(0.03)
        with lock:
            under_way[0] -= 1
        return "42"

    with ChatApi(slow) as api:
        assert len(ask(api, count=12, config={"concurrency": 3})) == 12
    assert 1 < most[0] <= 3


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_passing_failure_is_retried_and_a_lasting_one_is_explained(status):
    with ChatApi(lambda _: "42" if len(api.requests) == 3 else (status, {"error": "busy"})) as api:
        assert ask(api)[0].text == "42"
        with pytest.raises(StratagemError, match=f"answered {status}.*busy"):
            ask(api, config={"retries": 2})
    assert len(api.requests) == 6


def test_a_refused_key_names_its_variable_and_is_not_shown(monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-hush")
    with (
        ChatApi(lambda _: (401, {"error": "bad key sk-hush"})) as api,
        pytest.raises(StratagemError) as caught,
    ):
        ask(api, config={"key_env": "MY_KEY"})
    assert ("MY_KEY" in str(caught.value), "sk-hush" in str(caught.value), len(api.requests)) == (
        True,
        False,
        1,
    )


@pytest.mark.parametrize("reply", ["<html>Welcome</html>", {"choices": []}, [1]])
def test_a_reply_of_another_shape_is_explained(reply):
    with (
        ChatApi(lambda _: (200, reply)) as api,
        pytest.raises(StratagemError, match="chat completion"),
    ):
        ask(api)


def test_the_newer_name_of_the_cap_is_learned_and_a_cap_that_does_not_fit_is_lowered():
    def picky(body):
        if "max_tokens" in body:
            return 400, {"error": "Use 'max_completion_tokens' instead."}
        fits = body["max_completion_tokens"] <= room
        return "42" if fits else (400, {"error": {"code": "context_length_exceeded"}})

    with ChatApi(picky) as api:
        room = 300
        assert ask(api, max_tokens=1000)[0].text == "42"
        room = 0
        assert ask(api, CUED)[0].finish == "length"
        assert (ask(api)[0].text, ask(api)[0].finish) == ("", "length")


@pytest.mark.parametrize("reply", ["42", "42}$ indeed", "The final answer is $\\boxed{42}$."])
def test_a_reply_that_cannot_be_continued_is_asked_for_in_words_and_its_stop_appears_once(reply):
    with ChatApi(lambda _: reply) as api:
        [span] = ask(api, CUED, stop=("}$",))
    assert (span.text, span.finish) == ("42}$", "stop")
    assert api.requests[0][1]["messages"][-1]["content"].endswith("$\\boxed{")


def test_a_server_that_can_continue_is_told_to():
    with ChatApi(lambda _: "42") as api:
        ask(api, CUED, config={"continues": True})
    body = api.requests[0][1]
    assert body["messages"][-1] == {"role": "assistant", "content": CUED[1].text}
    assert (body["continue_final_message"], body["add_generation_prompt"]) == (True, False)


def test_of_several_models_one_has_to_be_named():
    with ChatApi(lambda _: "\\boxed{1}", models=("small", "large")) as api:
        with pytest.raises(StratagemError, match="small, large"):
            stratagem.Solver(api.url).solve("?")
        stratagem.Solver(f"{api.url}::model=large").solve("?")
    assert api.requests[-1][1]["model"] == "large"


def test_a_url_keeps_its_ipv6_address_apart_from_its_options():
    origin = find_origin("http://[::1]:8000/v1/::model=a/b:c,retries=0")
    assert (origin.weights, origin.endpoint.model, origin.endpoint.retries) == (
        "http://[::1]:8000/v1",
        "a/b:c",
        0,
    )


def test_every_strategy_works_over_an_endpoint(tmp_path):
    def reply(body):
        asked = body["messages"][-1]["content"]
        if "Which plan" in asked:
            return "The best one is Plan 2"
        if "sure, likely" in asked:
            return "Sure."
        if "numbered plan" in asked:
            return f"Here is a plan.\n1. Multiply{' them' * (body['seed'] % 2)}."
        return "1. Multiply.\nSo \\boxed{42}"

    library = tmp_path / "library.toml"
    library.write_text(
        '[actions.A]\nprompt = "First,"\n[[templates]]\nactions = ["A", "A"]\npcc = 1'
    )
    with ChatApi(reply) as api:
        problems = [{"question": "What is 6 times 7?", "answer": 42}]
        results = stratagem.evaluate(api.url, problems, strategy=UNSCORED, library=library)
    assert {r["strategy"]: (r["accuracy"], r["fallbacks"]) for r in results} == dict.fromkeys(
        UNSCORED, (1, {})
    )
    assert all(result["prompt_tokens_per_problem"] > 0 for result in results)


@pytest.fixture
def openai_variables(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"hush-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: hush-team")


@pytest.mark.parametrize("custom", ["X-Team: hush", "Authorization: Bearer hush"])
def test_another_host_gets_nothing_from_openais_variables(openai_variables, monkeypatch, custom):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", custom)
    with ChatApi(lambda _: (401, {"error": "Who?"})) as api:
        with pytest.raises(StratagemError, match="::key_env="):
            stratagem.Solver(api.url).solve("?")
        assert "hush" not in str(api.headers)
        monkeypatch.setenv("MY_KEY", "mine")
        api.reply = lambda _: "42"
        ask(api, config={"key_env": "MY_KEY"})
    assert "hush" not in str(api.headers) and "Bearer mine" in api.keys


def test_openais_variables_go_to_openai_base_url(openai_variables, monkeypatch):
    with ChatApi(lambda _: "42") as api:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{api.url}/")
        ask(api)
    assert (api.keys, "hush-ORG_ID" in str(api.headers)) == ({"Bearer hush-API_KEY"}, True)


@pytest.mark.parametrize(
    ("url", "gets_key"),
    [
        ("https://api.openai.com/v1", True),
        ("https://eu.api.openai.com/v1/", True),
        ("https://gateway.example/ours/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://example.com/api.openai.com/v1", False),
        ("https://gateway.example/ours2", False),
        ("http://gateway.example/ours", False),
    ],
)
def test_which_urls_would_get_openais_key(url, gets_key, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/ours")
    unopened = Connection(url, EndpointConfig().key_env, 1, 0, 1)
    assert unopened.key_env == ("OPENAI_API_KEY" if gets_key else None)


@pytest.mark.parametrize(
    ("opening", "reply", "whole"),
    [
        ("The queue is", "technical", "The queue is technical"),
        ("The queue is", " technical", "The queue is technical"),
        ("The queue is", "The queue is technical", "The queue is technical"),
        ("First,", "we add", "First, we add"),
        ("The sum is", "$5$", "The sum is $5$"),
        ("Let me check", ": it holds", "Let me check: it holds"),
        ("So $\\boxed{", "5}$", "So $\\boxed{5}$"),
        ("答案是", "五", "答案是五"),
    ],
)
def test_a_reply_does_not_run_into_the_action_before_it(opening, reply, whole):
    with ChatApi(lambda _: reply) as api:
        [span] = ask(api, [*ASKED, PROMPTER.inject(opening, "action")])
    assert opening + span.text == whole


def test_models_are_listed_beside_the_chat_route():
    with ChatApi(lambda _: "\\boxed{1}") as api:
        api.answer = lambda path, _: (200, {"data": [{"id": path}]})
        engine = EndpointEngine(f"{api.url}beta/openai", EndpointConfig())
        assert together(engine.find_model()) == ["/v1beta/openai/models"]
