"""Each strategy's logic, against a scripted sampler whose right outcome is known."""

import asyncio
import re
from collections import Counter

import numpy as np
import pytest

from stratagem.core.problem import Problem
from stratagem.methods.e2c.format import parse
from stratagem.methods.templaterl.actions import Action
from stratagem.methods.templaterl.library import Library
from stratagem.methods.writer import Writer
from stratagem.models.encoder import Encoder
from stratagem.strategies import STRATEGIES, Attempt, StrategyConfig
from stratagem.strategies.poll import settled
from stratagem.strategies.solution import describe
from tests.support import Scripted, tiny_prompter, tools_for

# The paper's example: two algebraic plans, one by trial, and one on a false assumption.
PAPER = {
    "1. Set up equations for the wins.": 36,
    "1. Try small numbers of players.": 36,
    "1. Assume wins follow head counts.": 45,
    "1. Set up equations for the games.": 36,
}


def by_first_word(texts):
    words = sorted({text.split()[1] for text in texts})
    return np.eye(len(words))[[words.index(text.split()[1]) for text in texts]]


def run(name, reply, budget, *, seed=0, plans=False, tools=None, **config):
    sampler = Scripted(reply, tiny_prompter(4096, plans=plans, max_tokens=400))
    strategy = STRATEGIES[name]
    tools = tools_for(sampler, **{"encoder": by_first_word} | (tools or {}))
    settings = StrategyConfig(**config | strategy.fixed, judge_tokens=20)
    attempt = Attempt(
        Problem(id="1", question="How many?", answer="36"), tools, settings, budget, seed
    )
    solution = describe(attempt, asyncio.run(strategy.write(attempt)), name)
    return solution | {"calls": Counter(p.role for _, p in sampler.calls), "sampler": sampler}


def written(context):
    return "".join(span.text for span in context[1:])


def planning(plans, answers=PAPER, **others):
    """Writes `plans` in turn, and executes each to its answer."""
    remaining = iter(plans)

    def reply(context, params):
        if params.role == "plan":
            return next(remaining) + "</EXPLORATION>"
        if params.role == "execution":
            answer = answers.get(parse(written(context)).plan)
            return "I am lost." if answer is None else f"\\boxed{{{answer}}}</EXECUTION>"
        return others[params.role](context[0].text)

    return reply


def favouring(word):
    return lambda asked: " " + re.search(rf"(?:Plan|Solution) (\d+):\n[^\n]*{word}", asked)[1]


def chains(*answers):
    remaining = iter(answers)
    return lambda *_: f"\\boxed{{{next(remaining)}}}"


@pytest.mark.parametrize(("name", "temperature"), [("greedy", 0), ("sample", 0.9)])
def test_one_chain(name, temperature):
    found = run(name, chains(7), 1)
    assert (found["answer"], [p.temperature for _, p in found["sampler"].calls]) == (
        "7",
        [temperature],
    )


def test_self_consistency_elects_the_commonest_answer():
    assert run("self-consistency", chains(1, 2, 2, 3), 4)["votes"] == {"2": 2, "1": 1, "3": 1}


def test_the_papers_clusters_weigh_two_one_and_one():
    found = run("plan-cluster", planning(PAPER), 4, plans=True)
    assert (found["votes"], found["calls"]) == ({"36": 3, "45": 1}, {"plan": 4, "execution": 3})
    assert found["plan"] == "1. Set up equations for the wins."
    temperatures = {p.role: p.temperature for _, p in found["sampler"].calls}
    assert temperatures == {"plan": 0.9, "execution": 0}


def test_a_real_encoder_finds_the_papers_clusters():
    encoder = Encoder("sentence-transformers/all-MiniLM-L6-v2")
    answers = dict(zip(PAPER, [36, 7, 45, 36], strict=True))
    found = run("plan-cluster", planning(PAPER, answers), 4, plans=True, tools={"encoder": encoder})
    assert found["votes"] == {"36": 2, "7": 1, "45": 1}


def test_a_heavy_cluster_outvotes_two_light_ones_and_its_central_plan_is_executed():
    answers = {"1. A edge.": 1, "1. A centre.": 2, "1. A rim.": 3, "1. B.": 4, "1. C.": 4}
    places = dict(zip(answers, [(0, 0), (0, 1), (0, 2), (50, 0), (0, 50)], strict=True))
    tools = {"encoder": lambda texts: np.array([places[text] for text in texts])}
    assert run("plan-cluster", planning(answers, answers), 5, plans=True, tools=tools)["votes"] == {
        "2": 3,
        "4": 2,
    }


@pytest.mark.parametrize("name", ["plan-cluster", "adaptive"])
@pytest.mark.parametrize(("picks", "executions"), [([0, 0, 0], 1), ([2], 1), ([0, 2], 2)])
def test_duplicates_and_fewer_plans_than_clusters_need_no_encoder(name, picks, executions):
    plans = [list(PAPER)[pick] for pick in picks]
    found = run(name, planning(plans), len(plans), plans=True, tools={"encoder": None})
    assert (found["calls"]["execution"], sum(found["votes"].values())) == (executions, len(plans))


def test_plans_that_the_encoder_cannot_tell_apart_form_one_cluster():
    tools = {"encoder": lambda texts: np.ones((len(texts), 2))}
    assert run("plan-cluster", planning(PAPER), 4, plans=True, tools=tools)["votes"] == {"36": 4}


def test_plan_vote_executes_all_and_plan_random_any_one():
    assert run("plan-vote", planning(PAPER), 4, plans=True)["calls"] == {"plan": 4, "execution": 4}
    picks = [run("plan-random", planning(PAPER), 4, plans=True, seed=seed) for seed in range(24)]
    assert {found["plan"] for found in picks} == set(PAPER)
    assert {found["calls"]["execution"] for found in picks} == {1}


def test_the_judge_sees_a_seeded_random_order_and_its_pick_is_executed():
    def asked(seed):
        found = run("plan-judge", planning(PAPER, judge=favouring("Try")), 4, plans=True, seed=seed)
        assert (found["plan"], found["fallbacks"]) == ("1. Try small numbers of players.", {})
        assert found["calls"] == {"plan": 4, "judge": 1, "execution": 1}
        return next(context[0].text for context, p in found["sampler"].calls if p.role == "judge")

    assert asked(0) == asked(0)
    assert len({asked(seed) for seed in range(6)}) > 3


@pytest.mark.parametrize("verdict", ["", " 9", " 0", " all are fine", " 1.5"])
def test_an_unusable_verdict_is_counted_and_the_commonest_plan_stands_in(verdict):
    plans = [list(PAPER)[pick] for pick in (0, 2, 2)]
    found = run("plan-judge", planning(plans, judge=lambda _: verdict), 3, plans=True)
    assert (found["answer"], found["fallbacks"]) == ("45", {"judge": 1})


def test_another_model_can_judge_and_its_tokens_are_counted_exactly():
    other = Scripted(lambda context, _: favouring("Assume")(context[0].text), tiny_prompter(4096))
    tools = {"judge": Writer(other, other.prompter, 0)}
    found = run("plan-judge", planning(PAPER), 4, plans=True, tools=tools)
    [(context, _)] = other.calls
    assert (found["answer"], found["calls"]["judge"]) == ("45", 0)
    assert found["prompt_tokens"]["judge"] == sum(len(span.ids) for span in context)

    def count(*texts):
        return sum(len(other.prompter.inject(text, "step").ids) for text in texts)

    assert found["tokens"] == {
        "plan": count(*(plan + "</EXPLORATION>" for plan in PAPER)),
        "judge": count(favouring("Assume")(context[0].text)),
        "execution": count("\\boxed{45}</EXECUTION>"),
    }


def test_the_merger_sees_every_plan_and_its_own_is_executed():
    def merge(asked):
        return " Do it all." if all(plan in asked for plan in PAPER) else ""

    found = run("plan-merge", planning(PAPER, {"1. Do it all.": 99}, merge=merge), 4, plans=True)
    assert (found["answer"], found["calls"]) == ("99", {"plan": 4, "merge": 1, "execution": 1})
    silent = run("plan-merge", planning(PAPER, merge=lambda _: ""), 4, plans=True)
    assert (silent["answer"], silent["fallbacks"]) == ("36", {"merge": 1})


@pytest.mark.parametrize(
    ("works", "revisions", "answer"), [("Go", 0, "5"), ("Go ii", 2, "5"), ("never", 3, "0")]
)
def test_a_plan_is_revised_until_an_answer_comes_and_at_most_three_times(works, revisions, answer):
    rewrites = iter([" Go i", " Go ii", " Go iii", " Go iv"])
    others = {"revision": lambda _: next(rewrites), "answer": lambda _: "0}$"}
    found = run("plan-revise", planning(["1. Go"], {f"1. {works}": 5}, **others), 1, plans=True)
    calls = found["calls"]
    assert (found["answer"], calls["revision"], calls["execution"]) == (
        answer,
        revisions,
        revisions + 1,
    )
    assert ("revision" in found["tokens"]) == bool(revisions)


def test_one_execution_sees_every_sketch_of_an_untrained_model():
    sketches = iter(["Count.", "Draw.", "Guess."])

    def reply(context, params):
        if params.role == "plan":
            return next(sketches)
        return (
            f"\\boxed{{{sum(word in context[0].text for word in ('Count.', 'Draw.', 'Guess.'))}}}"
        )

    found = run("plan-prompt", reply, 3)
    assert (found["answer"], found["calls"]) == ("3", {"plan": 3, "execution": 1})


def test_empty_plans_are_counted_and_never_outvote_a_real_one():
    found = run("plan-vote", planning(["", " ", list(PAPER)[2]], PAPER | {"": 1}), 3, plans=True)
    assert (found["votes"], found["fallbacks"]) == ({"45": 1}, {"empty_plan": 2})
    assert run("plan-vote", planning(["", ""], {"": 1}), 2, plans=True)["answer"] == "1"


@pytest.mark.parametrize(
    ("leader", "rival", "expected"),
    [(3, 0, False), (4, 0, True), (5, 1, False), (6, 1, True), (9, 9, False)],
)
def test_the_stopping_rule_is_the_beta_posterior(leader, rival, expected):
    assert settled(leader, rival, 99, 0.95) == expected


@pytest.mark.parametrize(
    ("answers", "heard"), [("1" * 32, 4), ("12" + "1" * 30, 7), ("12" * 16, 32)]
)
def test_a_vote_stops_exactly_when_it_is_settled(answers, heard):
    assert run("self-consistency", chains(*answers), 32, confidence=0.95)["calls"]["step"] == heard


def test_a_vote_stops_once_the_leader_cannot_be_caught():
    assert run("self-consistency", chains(*"1111"), 4, confidence=0.99)["calls"]["step"] == 3
    assert (
        run("plan-cluster", planning(PAPER), 4, plans=True, confidence=0.99)["calls"]["execution"]
        == 2
    )


def test_adaptive_starts_with_the_heaviest_cluster_and_goes_on_only_while_in_doubt():
    plans = ["1. Lone one.", "1. Other one."] + [f"1. Main way {n}." for n in range(8)]
    sure = run("adaptive", planning(plans, dict.fromkeys(plans[2:], 1)), 10, plans=True)
    assert (sure["votes"], sure["calls"]["execution"]) == ({"1": 4}, 4)
    split = {plan: number % 2 for number, plan in enumerate(plans)}
    assert run("adaptive", planning(plans, split), 10, plans=True)["calls"]["execution"] == 10


def test_templates_are_tried_nearest_first_and_vote():
    actions = {name: Action(prompt=name) for name in "ABC"}
    library = Library(
        actions=actions,
        templates=[{"actions": [n], "pcc": p} for n, p in zip("ABC", (9, 0, 1), strict=True)],
    )
    found = run(
        "templates", lambda c, _: f" \\boxed{{{ord(written(c))}}}", 2, tools={"library": library}
    )
    assert (found["considered"], found["votes"], found["template"]) == (
        ["B", "C"],
        {"66": 1, "67": 1},
        "B",
    )


def thinking(first, then, verdict):
    """`first` lists the opening thoughts, and `then` maps a path's last word to what follows."""
    remaining = iter(first)

    def reply(context, params):
        if params.role == "judge":
            asked = context[0].text
            return verdict(asked) if "Which one" in asked else verdict(asked.split("so far:")[1])
        if params.role == "answer":
            return "0}$"
        if params.role == "revision":
            return f" {then['mend']}\n\n"
        return then[written(context).split()[-1]] if written(context) else next(remaining) + "\n\n"

    return reply


def test_a_tree_scores_its_thoughts_and_goes_on_only_from_the_best():
    then = {"good": "\\boxed{36}", "fair": "\\boxed{1}", "bad": "\\boxed{2}"}

    def verdict(work):
        return " sure" if "good" in work else " likely" if "fair" in work else " impossible"

    found = run("tree-of-thoughts", thinking(["bad", "fair", "bad", "good"], then, verdict), 4)
    continued = [written(c).strip() for c, p in found["sampler"].calls if p.role == "step"]
    assert (found["answer"], continued) == ("36", [""] * 4 + ["good"] * 4)
    assert found["calls"]["judge"] == 3 + 1
    wide = run("tree-of-thoughts", thinking(["bad"] * 6 + ["fair", "good"], then, verdict), 8)
    assert (wide["answer"], len(wide["considered"])) == ("36", 2)


def test_a_forest_silences_hopeless_trees_and_mends_those_it_can():
    def verdict(work):
        return " sure" if "good" in work else " impossible"

    then = {"good": "\\boxed{36}", "bad": "\\boxed{2}"}
    silenced = run(
        "forest-of-thought", thinking(["bad", "good"], then | {"mend": "bad"}, verdict), 2
    )
    assert (silenced["votes"], silenced["calls"]["step"], silenced["calls"]["revision"]) == (
        {"36": 1},
        3,
        1,
    )
    mended = run(
        "forest-of-thought", thinking(["bad", "good"], then | {"mend": "good"}, verdict), 2
    )
    assert mended["votes"] == {"36": 2}
    lost = run("forest-of-thought", thinking(["bad", "bad"], then | {"mend": "bad"}, verdict), 2)
    assert (lost["answer"], lost["fallbacks"]) == ("0", {"no_active_tree": 1})


@pytest.mark.parametrize(("liked", "answer"), [("left", "1"), ("right", "2")])
def test_the_judge_settles_a_tie_between_trees(liked, answer):
    def verdict(asked):
        return favouring(liked)(asked) if "Which one" in asked else " likely"

    then = {"left": "\\boxed{1}", "right": "\\boxed{2}"}
    assert (
        run("forest-of-thought", thinking(["left", "right"], then, verdict), 2)["answer"] == answer
    )


class ByText:
    """A scorer that gives a response the score of the first of these texts that it holds."""

    def __init__(self, **scores):
        self.scores = scores

    def score(self, part, trajectories):
        own = self.scores[part].items()
        return [next(s for text, s in own if text in each.response) for each in trajectories]


PLAN_SCORES = {"wins.": 0.3, "small": 0.6, "Assume": 0.9, "games": 0.1}


def test_plan_score_executes_the_best_plan_alone_and_counts_what_the_scorer_reads():
    plans, tools = [*PAPER, *PAPER], {"scorer": ByText(plan=PLAN_SCORES)}
    found, once = (run("plan-score", planning(plans), n, plans=True, tools=tools) for n in (8, 4))
    assert (found["answer"], found["calls"]["execution"]) == ("45", 1)
    assert found["scores"] == [0.3, 0.6, 0.9, 0.1] * 2
    assert found["prompt_tokens"]["score"] == once["prompt_tokens"]["score"] > 0


@pytest.mark.parametrize(
    ("answers", "executions", "answer"),
    [({"45": 0.6, "36": 0.9}, 1, "45"), ({"45": 0.2, "36": 0.9}, 2, "36"), ({"": 0.2}, 4, "36")],
)
def test_scored_adaptive_goes_by_score_until_an_answer_looks_right(answers, executions, answer):
    tools = {"scorer": ByText(plan=PLAN_SCORES, answer=answers)}
    found = run("adaptive", planning(PAPER), 4, plans=True, tools=tools, scored=True)
    assert (found["calls"]["execution"], found["answer"]) == (executions, answer)


def test_a_scored_vote_lets_one_likely_answer_beat_two_unlikely_ones():
    tools = {"scorer": ByText(answer={"{1}": 0.2, "{2}": 0.7})}
    found = run("self-consistency", chains(1, 2, 1), 3, tools=tools, scored=True)
    assert (found["answer"], found["votes"]) == ("2", {"2": 0.7, "1": 0.4})
