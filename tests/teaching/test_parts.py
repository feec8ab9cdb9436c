import asyncio
from collections import Counter
from random import Random

import pytest

from stratagem.core.problem import Problem
from stratagem.methods.e2c.dataset import Synthesizer
from stratagem.methods.e2c.synthesis import SynthesisConfig
from stratagem.methods.kinds import find_kinds, sort_into_kinds
from stratagem.methods.writer import Writer
from stratagem.teaching.curriculum import Curriculum, is_lesson
from stratagem.teaching.guides import GuideChoice
from stratagem.teaching.race import HEAT, KindRace, pick_fullest
from stratagem.teaching.routes import Solved, gather_routes, generalize, plan_routes
from stratagem.teaching.slips import has_slip
from stratagem.verifiers import Grader
from tests.support import Scripted, tiny_prompter


def problems(texts):
    return [Problem(id=str(at), question=text) for at, text in enumerate(texts)]


@pytest.mark.parametrize(
    "text", ["12 + 9 = 22", "So: 3 * 4 - 2 = 11.", "5 - 9 = 4\nDone", "It is 2 * 3 = 3 + 4"]
)
def test_a_false_sum_is_a_slip(text):
    assert has_slip(text)


@pytest.mark.parametrize(
    "text",
    [
        *("12 + 9 = 21", "-36 + 58 = 22", "2 + 3 * 4 = 14", "x + 2 + 3 = 9", "1.5 * 2 = 3"),
        *("(5 - 2) * 180 = 540", "10 / 2 + 1 = 6", "9 + 5 = 2 (mod 12)", "500 * 2 = 1,000"),
        *("3 + 4 = 7x", "50 + 20 = 1:10", "19 = 19"),
    ],
)
def test_what_is_true_or_no_plain_sum_is_no_slip(text):
    assert not has_slip(text)


def test_a_right_answer_by_luck_or_at_the_cap_is_no_lesson():
    def record(text, truncated=False):
        spans = [{"text": "1 + 1 = 3"}, {"text": text}]
        return {"status": "correct", "truncated": truncated, "spans": spans}

    assert is_lesson(record("2 + 2 = 4"), GuideChoice())
    assert not is_lesson(record("2 + 2 = 5"), GuideChoice())
    assert not is_lesson(record("2 + 2 = 4", truncated=True), GuideChoice())


def test_kinds_are_told_apart_by_wording_and_new_questions_join_them():
    forms = ["How many legs have {} cats?", "Solve {}x = 4 for x.", "Wie spät ist es um {} Uhr?"]
    kinds = find_kinds(problems(form.format(n) for n in range(30) for form in forms))
    found = sort_into_kinds(problems(form.format(n) for n in (70, 512) for form in forms), kinds)
    assert sorted([int(each.id) for each in own] for own in found.values()) == [
        [0, 3],
        [1, 4],
        [2, 5],
    ]


def test_questions_without_a_pattern_are_one_kind():
    random = Random(0)
    texts = ("".join(random.choices("abcdefghijklmnop ", k=60)) for _ in range(80))
    assert find_kinds(problems(texts)) == {"any": ()}


def race_of(**rights):
    race = KindRace("any", problems(map(str, range(36))))
    for name, right in rights.items():
        race.enter(name, GuideChoice(guide=name))
        statuses = ["correct"] * right + ["wrong"] * (2 * HEAT - right)
        race.records[name] = [{"status": each, "truncated": False} for each in statuses]
    return race


@pytest.mark.parametrize(
    ("rights", "leader", "running"),
    [
        ({"none": 8, "steps": 7, "examples": 2}, "none", ["none", "steps"]),
        ({"none": 4, "examples": 3}, "examples", ["none", "examples"]),
        ({"none": 1, "examples": 0}, "none", ["none", "examples"]),
        ({"none": 12, "examples": 11}, "none", ["none"]),
        ({"none": 8, "examples": 9}, "examples", ["examples"]),
    ],
)
def test_who_leads_a_race_and_who_drops_out(rights, leader, running):
    race = race_of(**rights)
    race.drop_losers(most=5)
    assert (race.leader, race.running) == (leader, running)


def test_a_latecomer_catches_up_on_the_same_problems_while_the_others_wait():
    race = race_of(none=4, examples=4)
    race.enter("steps", GuideChoice(guide="steps"))
    assert [(each.guide, each.problem) for each in race.entries()] == [
        ("steps", problem) for problem in race.problems[:HEAT]
    ]


def test_rounds_draw_more_of_a_kind_that_fails_and_no_problem_twice_in_a_pass():
    kinds = {name: problems(f"{name} {n}" for n in range(50)) for name in ("hard", "easy")}
    curriculum, seen = Curriculum(kinds, seed=0), []
    for step in range(3):
        drawn = curriculum.draw(16, step)
        curriculum.learn([(kind, kind == "easy", True) for kind, _ in drawn])
        seen += [problem.question for _, problem in drawn]
    last = Counter(kind for kind, _ in drawn)
    assert last["hard"] > 3 * last["easy"] > 0
    assert len(set(seen)) == len(seen) == 48


def test_a_right_answer_without_the_call_that_the_examples_make_is_no_lesson():
    turns = (("call", "{}"), ("tool", "7"))
    choice = GuideChoice(examples=[{"question": "?", "solution": "7", "turns": turns}])
    guess = {"status": "correct", "truncated": False, "spans": [{}, {"text": "7"}]}
    played = guess | {"spans": [{}, {"turns": turns}, {"text": "7"}]}
    assert [is_lesson(each, choice) for each in (guess, played)] == [False, True]
    assert is_lesson(guess, GuideChoice())


def rollout(reply, status="correct", **keys):
    spans = [{"text": "?"}, {"text": reply}]
    return {
        "status": status,
        "truncated": False,
        "question": "?",
        "reply": reply,
        "spans": spans,
    } | keys


def test_of_a_teachers_solutions_the_fullest_sound_ones_are_shown():
    replies = ["a\nb", "a\nb\nc\nd", "1 + 1 = 3\nb\nc\nd\ne", "a\nb\nc", "a"]
    records = [*map(rollout, replies), rollout("x\n" * 9, "wrong")]
    assert [each.solution for each in pick_fullest(records, 2)] == [replies[1], replies[3]]


def test_every_sound_route_to_a_problem_is_kept_and_kinds_take_turns():
    names = ("x1", "x2", "x3", "y1")
    a, b, c, d = (Problem(id=text, question=text, answer="7", kind=text[0]) for text in names)
    records = [
        rollout("add", key=b.key, guide="none"),
        rollout("count", key=b.key, guide="examples"),
        rollout("guess", "wrong", key=b.key, guide="answers"),
        rollout("1 + 1 = 3", key=a.key, guide="none"),
        rollout("count on", key=c.key),
    ]
    choices = {"x": GuideChoice(guide="examples"), "y": GuideChoice(guide="answers")}
    found = gather_routes(
        [a, c, b, d], records, choices, tiny_prompter(answer_cue="It is:", answer_stop=".")
    )
    assert [(route, each.id, each.solution) for route, each in found] == [
        ("x/none", "x2", "add"),
        ("y/answers", "y1", "It is: 7."),
        ("x/examples", "x2", "count"),
        ("x/examples", "x3", "count on"),
    ]


def test_a_route_whose_plans_the_writer_cannot_execute_gets_one_plan(tmp_path):
    def reply(context, params):
        asked = context[0].text
        if params.role == "execution":
            return f" Work it out.\n\\boxed{{{7 if 'easy' in asked else 8}}}"
        return (
            " Work it out."
            if "easy" in asked
            else f" Count on from {asked.rpartition('?')[0][-1]}."
        )

    sampler = Scripted(reply, tiny_prompter(4096, max_tokens=200))
    store = Synthesizer(Writer(sampler, sampler.prompter, 0), None, Grader(), 0, tmp_path, 4)
    solved = [
        Solved(
            route, Problem(id=route, question=f"{route} {n}?", answer="7", solution="\\boxed{7}")
        )
        for n in "abc"
        for route in ("easy", "hard")
    ]
    attempts, shared = asyncio.run(plan_routes(solved, store, SynthesisConfig()))
    assert shared == {"hard": "1. Count on from X."}
    assert [(each["dropped"], each["plan"], each["execution"]) for each in attempts] == [
        (None, "1. Work it out.", "1. Work it out.\n\\boxed{7}"),
        (None, "1. Count on from X.", "\\boxed{7}"),
    ] * 3
    calls = len(sampler.calls)
    assert asyncio.run(plan_routes(solved, store, SynthesisConfig())) == (attempts, shared)
    assert len(sampler.calls) == calls


@pytest.mark.parametrize(
    ("plans", "common"),
    [
        (
            ["1. Count the {0}.\n2. Add {1}, -{1}."] * 2 + ["1. Guess."],
            "1. Count the X.\n2. Add X.",
        ),
        (["1. Divide {1} by 7.\n2. Add 1.\n3. Add 2."] * 3, "1. Divide X by 7.\n2. Add X."),
        (["1. Count the legs.\n2. Use {1} * 2 = 8."] * 3, "1. Count the legs."),
        ([""] * 3, ""),
    ],
)
def test_a_routes_plan_holds_nothing_of_one_problem(plans, common):
    problems = [("cows", 12), ("hens", 30), ("ants", 44)]
    written = [
        (Problem(id="", question="The legs of {1} {0}, by 7?".format(*each)), plan.format(*each))
        for each, plan in zip(problems, plans, strict=True)
    ]
    assert generalize(written) == common
