from collections import Counter
from random import Random

import pytest

from stratagem.core.problem import Problem
from stratagem.methods.kinds import find_kinds, sort_into_kinds
from stratagem.teaching.curriculum import Curriculum, is_lesson
from stratagem.teaching.guides import GuideChoice
from stratagem.teaching.race import HEAT, KindRace, pick_fullest
from stratagem.teaching.routes import gather_routes
from stratagem.teaching.slips import has_slip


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
    a, b, c = (Problem(id=text, question=text, kind=text[0]) for text in ("x1", "x2", "y1"))
    records = [
        rollout("add", key=b.key, guide="none"),
        rollout("count", key=b.key, guide="examples"),
        rollout("guess", "wrong", key=b.key, guide="answers"),
        rollout("1 + 1 = 3", key=a.key, guide="none"),
    ]
    assert [(each.id, each.solution) for each in gather_routes([a, b, c], records)] == [
        ("x2", "add"),
        ("y1", None),
        ("x2", "count"),
        ("x1", None),
    ]
