import json
import re

import pytest

import stratagem
from stratagem.cli.main import app
from stratagem.core.errors import StratagemError
from stratagem.methods.templaterl.library_file import load_library
from stratagem.report.findings import findings
from stratagem.runs.origin import find_origin
from tests.engines.test_endpoint import ASKED, PROMPTER, ask
from tests.stand_ins import ChatApi, ReasoningApi

PROBLEMS = [{"question": f"What is {n} plus {42 - n}?", "answer": 42} for n in (1, 2)]
HOSTED = {"field": None, "refuses": ("max_tokens", "temperature", "top_p", "stop")}


def reply(body):
    asked = body["messages"][-1]["content"]
    if "The number of" in asked:
        return " 7"
    if "Which plan" in asked:
        return "The best one is Plan 2"
    if "numbered plan" in asked:
        return f"1. Add{' them' * (body['seed'] % 5)}."
    return "42}$. Done." if asked.endswith("\\boxed{") else " add the two.\n\nThat is all."


def command(*arguments):
    app([str(each) for each in arguments], standalone_mode=False)


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.mark.parametrize("server", [{"field": "reasoning"}, HOSTED], ids=["served", "hosted"])
def test_a_library_is_built_and_used_though_thoughts_exceed_every_small_cap(
    server, tmp_path, capsys
):
    data, library = tmp_path / "data.jsonl", tmp_path / "library.toml"
    data.write_text("\n".join(map(json.dumps, PROBLEMS)))
    with ReasoningApi(reply, **server) as api:
        common = ("--model", api.url, "--data", data, "--max-tokens", 4000)
        command(
            "library", "build", *common, "--out", library, "--set=iterations=1", "--set=votes=1"
        )
        built = load_library(library)
        assert (built.search.solved, built.search.sampled_tokens) == (2, api.written)
        assert {template.pcc for template in built.templates} == {7}
        capsys.readouterr()
        strategies = ("--strategy", "templates,plan-judge", "--budget", 3)
        command("eval", *common, "--library", library, *strategies, "--json")
    results = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(r["accuracy"], r["fallbacks"], "only_reasoning" in r) for r in results] == [
        (1, {}, False)
    ] * 2
    assert results[1]["tokens_by_role"]["judge"] > 0
    assert results[0].get("left_out") == (["temperature"] if server is HOSTED else None)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content", "content"])
def test_a_stop_does_not_end_the_thought_and_the_thought_is_kept_apart(field):
    with ReasoningApi(lambda _: "One.\n\nTwo.", field, thinks=3) as api:
        [span] = ask(api, stop=("\n\n",))
    assert (span.text, span.finish) == ("One.\n\n", "stop")
    assert span.record()["reasoning"].split() == ["Hmm.", "so", "so"]


def test_content_in_chunks_is_text_and_thought(shared, tmp_path):
    body = json.loads((shared / "cases/inputs/reply_in_chunks.json").read_text())
    with ChatApi(lambda _: (200, body)) as api:
        [result] = stratagem.evaluate(api.url, [{"question": "2+3?", "answer": 5}], out=tmp_path)
    span = lines(tmp_path / "samples.jsonl")[0]["trajectories"][0]["spans"][-1]
    assert (result["accuracy"], span["text"]) == (1, "It is \\boxed{5}.")
    assert span["reasoning"] == "Two and three."


@pytest.mark.parametrize("field", ["reasoning", "content", None])
def test_replies_of_only_reasoning_are_counted_and_not_paid_for_twice(field, caplog):
    with ReasoningApi(reply, field) as api:
        api.thought = "\\boxed{42} " * 300
        [result] = stratagem.evaluate(api.url, PROBLEMS, max_tokens=100)
    assert (result["only_reasoning"], result["no_answer"], api.written) == (2, 1, 200)
    assert caplog.text.count("raise prompt.max_tokens") == 1
    stage = {"name": "test", "done": True, "results": [result]}
    assert any("2 replies held only reasoning" in each for each in findings([stage]))


def test_a_refused_field_is_left_out_with_one_warning_and_stops_are_applied_here(caplog):
    def picky(body):
        refused = [name for name in ("stop", "seed") if name in body]
        return (400, {"error": f"Unknown argument: {refused[0]}"}) if refused else "One. Two."

    with ChatApi(picky) as api:
        spans = ask(api, count=4, stop=(".",))
    assert {(s.text, s.finish, s.left_out) for s in spans} == {("One.", "stop", ("seed", "stop"))}
    assert re.findall(r"refuses (\w+)", caplog.text) == ["seed", "stop"]


def test_a_refusal_that_leaving_out_does_not_mend_is_an_error(caplog):
    api = ChatApi(lambda _: (400, {"error": "No credit. Please stop."}))
    with api, pytest.raises(StratagemError, match="No credit"):
        ask(api, stop=(".",))
    api = ReasoningApi(reply, refuses=("effort",))
    with api, pytest.raises(StratagemError, match="'effort' is not supported"):
        ask(api, config={"extra_body": {"effort": 1}})
    assert "refuses" not in caplog.text


def test_extra_body_and_chat_options_are_sent_and_are_conditions(tmp_path):
    extra = {"seed": None, "tags": ["a,b=c", "@]::?"], "chat_template_kwargs": {"brief": True}}
    options = {"overrides": {"prompt.chat_options.enable_thinking": False}}
    with ChatApi(lambda _: "\\boxed{42}") as api:
        model = f"{api.url}::retries=0,extra_body={json.dumps(extra)},model=other"
        [result] = stratagem.evaluate(model, PROBLEMS, out=tmp_path / "a", **options)
        sent = api.requests[-1][1]
        with pytest.raises(StratagemError, match="extra_body was"):
            changed = model.replace('"seed": null, ', "")
            stratagem.evaluate(changed, PROBLEMS, out=tmp_path / "a", **options)
        stratagem.evaluate(api.url, PROBLEMS, out=tmp_path / "b")
    assert (sent["model"], sent["tags"], "seed" in sent) == ("other", extra["tags"], False)
    assert sent["chat_template_kwargs"] == {"enable_thinking": False, "brief": True}
    assert result["left_out"] == ["seed"]
    plain = json.loads((tmp_path / "b/evaluation.json").read_text())
    assert list(plain["conditions"]) == ["model", "continues", "seed", "prompt"]


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("{a: 1}", "not one JSON object"),
        ('{"a": 1}}', "not one JSON object"),
        ("[1]", "dictionary"),
        ('{"stream": true}', "cannot be set"),
        ('{"max_tokens": 9}', "prompt.max_tokens"),
    ],
)
def test_a_bad_extra_body_is_explained(written, said):
    with pytest.raises(StratagemError, match=said):
        find_origin(f"http://127.0.0.1:1/v1::extra_body={written}")


@pytest.mark.parametrize("thinks", [True, False])
def test_guided_rollouts_think_if_unguided_ones_do(thinks):
    def templated(body):
        """As under Qwen3's template, a prefill follows a closed thought."""
        prefilled = body["messages"][-1]["role"] == "assistant"
        message = {"content": " add.", "reasoning": "Hm." if thinks and not prefilled else None}
        return 200, {"choices": [{"message": message}]}

    guided = [*ASKED, PROMPTER.inject("First,", "action")]
    with ChatApi(templated) as api:
        spans = ask(api, guided, count=4, config={"continues": True})
    assert {(span.text, span.reasoning) for span in spans} == {(" add.", "Hm." * thinks)}
    continued = [body.get("continue_final_message", False) for _, body in api.requests]
    assert continued == [False] + [not thinks] * 4
