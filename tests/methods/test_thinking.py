"""Thinking models, prefills, and the chat that every request keeps."""

import asyncio
from dataclasses import replace

import pytest

from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.core.training import TrainingSample
from stratagem.core.trajectory import context_ids
from stratagem.methods.e2c.examples import teach_plan
from stratagem.methods.e2c.format import sections
from stratagem.methods.e2c.planner import Plan, Planner
from stratagem.methods.e2c.rollout import ExploreExecute, PlanConfig
from stratagem.methods.plain import Plain
from stratagem.methods.solutions import teach_solution
from stratagem.methods.templaterl.library import STARTER, Template
from stratagem.methods.templaterl.rollout import follow
from stratagem.methods.writer import Writer, final_answer
from stratagem.runs.dispatch import _restore_prompts
from stratagem.strategies import STRATEGIES, Attempt, StrategyConfig
from tests.support import CHAT_TEMPLATE, UNSCORED, Scripted, tiny_tokenizer, tools_for

PROBLEM = Problem(id="1", question="What is 3 + 4?", answer="7")
OWN_FORM = replace(PROBLEM, answer_pattern=r"RESULT (\d+)")
OPENS = CHAT_TEMPLATE.replace("assistant\n", "assistant\n<think>\n")
SWITCH = CHAT_TEMPLATE.replace(
    "assistant\n", "assistant\n{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
)
STRIPS = CHAT_TEMPLATE.replace("m.content", "m.content.split('</think>')[-1]")
BOTH = pytest.mark.parametrize("template", [OPENS, SWITCH], ids=["opens", "switch"])
EMPTY = "assistant\n<think>\n\n</think>\n\n"


def prompter_for(template, tokens=(), **format):
    tokenizer = tiny_tokenizer(template)
    tokenizer.add_tokens(list(tokens))
    return Prompter(tokenizer, PromptFormat(**format), 4096)


def saying(prompter, *texts):
    left = list(texts)
    return Writer(Scripted(lambda *_: left.pop(0), prompter), prompter, 1.0)


def text_of(spans):
    return "".join(span.text for span in spans)


def plain(writer, problem=PROBLEM):
    return asyncio.run(Plain(writer).rollout(problem, 0, 0))


def guided(writer, *actions, problem=PROBLEM):
    template = Template.model_construct(actions=actions)
    return asyncio.run(follow(writer, problem, STARTER, template, 0))


def test_a_thought_that_the_template_opens_has_no_answer_until_it_closes(shared):
    template = (shared / "cases/inputs/open_thought.jinja").read_text()
    prompter, thought = prompter_for(template, answer_cue=""), "Perhaps \\boxed{7}. Once more."
    assert plain(saying(prompter, thought)).reply == ""
    assert plain(saying(prompter, thought + "</think>\n\\boxed{8}")).reply == "\\boxed{8}"


@pytest.mark.parametrize(
    ("tokens", "open", "close"),
    [
        (None, "[THINK]", "[/THINK]"),
        (None, "<seed:think>", "</seed:think>"),
        (None, "<|START_THINKING|>", "<|END_THINKING|>"),
        (("<|channel>", "<channel|>", "<|think|>"), "<|channel>thought\n", "<channel|>"),
        (
            ("<|channel|>", "<|message|>"),
            "<|channel|>analysis<|message|>",
            "<|end|><|start|>assistant<|channel|>final<|message|>",
        ),
    ],
)
def test_marks_come_from_the_vocabulary(tokens, open, close):
    prompter = prompter_for(CHAT_TEMPLATE, tokens or (open, close))
    assert plain(saying(prompter, f"{open}\\boxed{{1}}{close}\\boxed{{7}}")).reply == "\\boxed{7}"
    cued = plain(saying(prompter, f"{open}\\boxed{{1}}", "7}$"))
    assert close in cued.response
    assert cued.reply == "The final answer is $\\boxed{7}$"


@pytest.mark.parametrize(("open", "close"), [("<mull>", "<say>"), ("self<say>", "user<say>")])
def test_marks_of_any_name_are_read_from_how_the_template_shows_reasoning(open, close):
    shown = "{% if m.thinking %}" + open + "{{ m.thinking }}<mull_end>" + close + "{% endif %}"
    template = CHAT_TEMPLATE.replace("{{ m.content }}", shown + "{{ m.content }}")
    prompter = prompter_for(template, ("<mull>", "<say>"), answer_cue="")
    assert plain(saying(prompter, f"{open}1<mull_end>{close}7")).reply == "7"
    assert plain(saying(prompter, f"{open}7")).reply == ""
    assert plain(saying(prompter, f"{close}7")).reply.endswith("7")


def test_the_cue_closes_a_thought_that_is_known_only_from_its_text():
    done = plain(saying(prompter_for(CHAT_TEMPLATE), "<think>Perhaps \\boxed{1}. Or", "7}$"))
    assert done.response.index("</think>") < done.response.index("The final answer")
    assert final_answer(done) == "7"


@BOTH
def test_actions_stay_in_the_thought_and_the_reply_follows(template):
    prompter = prompter_for(template)
    writer = saying(prompter, " Two terms.\n</think>", " Fine.\n</think>", "\n\nIt is \\boxed{7}.")
    done = guided(writer, "SA", "SR")
    assert text_of(done.spans).endswith(
        "assistant\n<think>\nI will note what is given and what is asked. Two terms.\n"
        "Let me check my work so far. Fine.\n</think>\n\nIt is \\boxed{7}."
    )
    assert prompter.decode(context_ids(done.spans)) == text_of(done.spans)
    assert ["</think>" in params.stop for _, params in writer.sampler.calls] == [True, True, False]
    trained = TrainingSample.of(done.spans)
    assert len(trained.target_ids) == done.sampled_tokens


@BOTH
def test_a_task_without_a_cue_gets_its_reply_after_the_last_action(template):
    writer = saying(prompter_for(template), " RESULT 1 maybe", "RESULT 7", "RESULT 8")
    done = guided(writer, "SA", problem=OWN_FORM)
    assert done.reply == "RESULT 7"
    node = replace(done, spans=done.spans[:-2])
    assert asyncio.run(writer.answer(node, 0)).reply == "RESULT 8"


@pytest.mark.parametrize(
    ("template", "options", "opening"),
    [
        (SWITCH, {"enable_thinking": False}, ""),
        (CHAT_TEMPLATE, {}, ""),
        (STRIPS, {}, ""),
        (STRIPS, {"enable_thinking": True}, "<think>\n"),
    ],
)
def test_a_thought_is_opened_only_where_thinking_is_on(template, options, opening):
    prompter = prompter_for(template, ("<think>", "</think>"), chat_options=options)
    done = guided(saying(prompter, "</think>\\boxed{7}"), "CoT")
    assert done.response.partition("Now I will")[0] == opening


@BOTH
def test_plans_take_the_thoughts_place_alike_in_rollouts_and_in_sft(template):
    prompter, plan, work = prompter_for(template), "1. Add.", "1. Add.\n\\boxed{7}"
    writer = saying(prompter, plan + "</EXPLORATION>", work + "</EXECUTION>")
    done = asyncio.run(ExploreExecute(writer, PlanConfig()).rollout(PROBLEM, 0, 0))
    assert EMPTY + "<EXPLORATION>1. Add." in text_of(done.spans)
    assert sections(done).well_formed
    taught = teach_plan(replace(PROBLEM, columns={"plan": plan, "execution": work}), prompter)
    assert context_ids(taught.spans[:-1]) == context_ids(done.spans)


@BOTH
def test_short_replies_and_plans_in_words_skip_the_thought(template):
    writer = saying(prompter_for(template), " 2", " Add.", " Add.\n\\boxed{7}")
    asyncio.run(writer.ask([{"role": "user", "content": "How many?"}], "count", 6, opening="N:"))
    plan = asyncio.run(Planner(writer).draft(PROBLEM, 0))
    done = asyncio.run(Planner(writer).execute(PROBLEM, plan, 0))
    assert [text_of(c).rpartition(EMPTY)[2] for c, _ in writer.sampler.calls] == ["N:", "1.", "1."]
    assert (plan.text, sections(done).execution) == ("1. Add.", "1. Add.\n\\boxed{7}")


@BOTH
@pytest.mark.parametrize(
    ("solution", "taught"),
    [
        ("\\boxed{7}", "\n</think>\n\n\\boxed{7}"),
        ("<think>Hm.</think>\\boxed{7}", "Hm.\n</think>\n\n\\boxed{7}"),
        ("[THINK]Hm.[/THINK]\\boxed{7}", "Hm.\n</think>\n\n\\boxed{7}"),
    ],
)
def test_a_taught_solution_has_one_thought_in_the_models_marks(template, solution, taught):
    spans = teach_solution(replace(PROBLEM, solution=solution), prompter_for(template)).spans
    assert text_of(spans).endswith("assistant\n<think>\n" + taught)


def test_a_prefill_may_open_the_thought_and_is_not_trained():
    problem = replace(PROBLEM, prefill="I will go slowly.\n<think>")
    prompter = prompter_for(CHAT_TEMPLATE, answer_cue="")
    done = plain(saying(prompter, "\\boxed{7}"), problem)
    assert (done.response, done.reply) == (problem.prefill + "\\boxed{7}", "")
    assert prompter.decode(TrainingSample.of(done.spans).target_ids) == "\\boxed{7}"


def attempt_with(strategy, problem, **format):
    def reply(context, params):
        if params.role in ("plan", "merge", "revision"):
            return f"\n1. Try {'abcdefgh'[len(sampler.calls) % 8]}."
        return " 1"

    sampler = Scripted(reply, prompter_for(CHAT_TEMPLATE, **format))
    tools = tools_for(sampler, library=STARTER.model_copy(update={"pcc": "model"}))
    attempt = Attempt(problem, tools, StrategyConfig(depth=2), 2, 0)
    return asyncio.run(STRATEGIES[strategy].write(attempt)), sampler.calls


@pytest.mark.parametrize("strategy", UNSCORED)
def test_every_strategy_keeps_the_chat_and_the_prefill_and_the_tasks_own_form(strategy):
    history = (("user", "Hi."), ("assistant", "Hello."))
    problem = replace(OWN_FORM, system="Be brief.", history=history, prefill="Well,")
    outcome, calls = attempt_with(strategy, problem)
    for context, _ in calls:
        earlier = context[0].text.rpartition("<turn>user")[0]
        assert earlier.startswith("<turn>system\nBe brief.<end>")
        assert earlier.endswith("<turn>user\nHi.<end>\n<turn>assistant\nHello.<end>\n")
        assert "boxed" not in text_of(context)
    assert {each.response[:5] for each in outcome.trajectories} == {"Well,"}


def test_an_answer_in_the_tasks_own_form_is_well_formed():
    planner = Planner(saying(prompter_for(CHAT_TEMPLATE), " Add.\nRESULT 7", " Add.\nSeven"))
    done = [asyncio.run(planner.execute(OWN_FORM, Plan("1. Add."), 0)) for _ in range(2)]
    assert [sections(each).well_formed for each in done] == [True, False]


def test_synthesised_examples_get_back_their_own_earlier_turns():
    originals = [replace(PROBLEM, id=n, history=(("user", n),), prefill=n) for n in "ab"]
    restored = _restore_prompts([replace(PROBLEM, id=n) for n in "ab"], originals)
    assert restored == [replace(each, untaught_turns=frozenset([0])) for each in originals]


@pytest.mark.parametrize("tag", ["think", "reasoning", "scratchpad"])
def test_a_cue_of_the_users_own_is_read_after_an_open_thought(tag):
    prompter = prompter_for(CHAT_TEMPLATE, answer_cue="\nSo: \\boxed{", answer_stop="}")
    assert final_answer(plain(saying(prompter, f"<{tag}>Perhaps \\boxed{{1}}. Or", "7}"))) == "7"
