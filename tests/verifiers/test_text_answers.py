"""Golds that are not maths: JSON, labels and code."""

import csv
import json

import pytest

from stratagem import Problem, load_problems
from stratagem.verifiers import extract

MAST = {"item": "mast", "value": 12, "tall": True, "tags": ["a", "b"]}
SHUFFLED = '{"tags": ["a", "b"], "tall": true,\n "value": 12.0, "item": "mast"}'


def load(gold, **options):
    return load_problems([{"question": "Which?", "answer": gold}], **options)[0]


@pytest.mark.parametrize("gold", [MAST, json.dumps(MAST), repr(MAST)])
@pytest.mark.parametrize(
    "form",
    [
        "%s",
        "```json\n%s\n```",
        "<think>{}</think>Here it is:\n```\n%s\n```\nAnything else?",
        "Here it is: %s",
        "<answer>%s</answer>",
        r"The final answer is $\boxed{%s}$",
    ],
)
def test_json_is_equal_by_value(grader, gold, form):
    problem = load(gold)
    assert (problem.answer_type, json.loads(problem.answer)) == ("json", MAST)
    assert grader.grade(problem, form % SHUFFLED).correct
    changes = [{"value": "12"}, {"tall": 1}, {"tags": ["b", "a"]}, {"item": "Mast"}, {"more": 1}]
    others = ["12", SHUFFLED[:-1], f"{SHUFFLED} or {{}}", *(json.dumps(MAST | c) for c in changes)]
    assert [other for other in others if grader.grade(problem, form % other).correct] == []


@pytest.mark.parametrize(
    "gold",
    [
        [{"text": "Ada", "type": "person"}, {"text": "Paris", "type": "place"}],
        [{"name": "Ada"}],
        {"type": "date", "value": "#### 4"},
        {"answer": "yes", "confidence": 0.5},
        {"source": "en", "target": "fr", "words": ["a"]},
    ],
)
def test_a_structure_is_kept_whole(grader, gold):
    for cell in (gold, json.dumps(gold)):
        assert json.loads(load(cell).answer) == gold
        assert grader.grade(load(cell), json.dumps(gold, indent=2)).correct


@pytest.mark.parametrize(
    "cell",
    [
        {"value": "Paris", "aliases": ["Lutetia"], "type": "WikipediaEntity"},
        {"text": ["Paris"], "answer_start": [4]},
        {"style": "rule", "ground_truth": "Paris"},
        {"value": "Paris"},
    ],
)
def test_a_known_layout_gives_the_gold_inside_it(cell):
    assert load(cell).answer == "Paris"


def test_json_votes_by_value_and_deep_nesting_is_wrong(grader):
    answers = ['{"a": 1}', SHUFFLED, json.dumps(MAST)]
    assert grader.vote(answers, problem=load(MAST)).members == (1, 2)
    assert not grader.grade(load(MAST), "[" * 5000 + "]" * 5000).correct


@pytest.mark.parametrize(
    ("gold", "reply"),
    [
        *(("billing", r) for r in ("billing", "**billing**", " Billing.\n", "**Billing**.")),
        *(("card_not_working", r) for r in ("card_not_working", "Card not working.")),
        *(("lost_card", r) for r in (r"lost\_card", "`LOST_CARD`", "<think>Hm.</think>lost_card")),
        ("New York", "New York"),
        ("2020-03-04", "4 March 2020"),
        (["ant", "bee"], "ant, bee"),
    ],
)
def test_a_reply_that_is_only_the_label_is_the_answer_and_needs_no_cue(grader, gold, reply):
    problem = load(gold)
    assert grader.grade(problem, reply).correct
    assert extract(problem.blind(), reply, False, or_whole=False)
    assert grader.grade(problem, reply, truncated=True).status == "no_answer"


@pytest.mark.parametrize("reply", ["not billing", "billing or refund", "billing\nrefund", "bill"])
def test_a_reply_that_only_mentions_the_label_is_not_right(grader, reply):
    assert not grader.grade(load("billing"), reply).correct


def test_a_sentence_is_still_cued_and_a_bare_number_is_graded(grader):
    assert extract(load("billing"), "It is about billing.", False, or_whole=False) is None
    statuses = [grader.grade(load(1200), reply).status for reply in ("1,200", "3", "1200 so far")]
    assert statuses == ["correct", "wrong", "no_answer"]


@pytest.mark.parametrize(
    "gold",
    [
        "SELECT name FROM keeper WHERE age = 30",
        "update keeper set age = 30",
        "max_age = 30",
        "return age == 30",
        "https://example.org/?age=30",
    ],
)
def test_code_is_text_and_no_equation(grader, gold):
    for problem in (load(gold), Problem(id="", question="", answer=gold)):
        replies = (gold, f"```sql\n{gold}\n```", f"<answer>{gold}</answer>", r"\boxed{30}")
        assert [grader.grade(problem, r).correct for r in replies] == [True, True, True, False]


@pytest.mark.parametrize("gold", ["x_1", "v_max", "log_2", "a_n = 30", "total area = 30"])
def test_a_subscript_or_a_named_value_stays_maths(gold):
    assert load(gold).answer_type is None


def test_each_banking_intent_matches_only_itself(grader, shared):
    with (shared / "tasks/banking/test.csv").open(encoding="utf-8") as file:
        labels = sorted({row["category"] for row in csv.DictReader(file)})
    problems = load_problems([{"question": label, "answer": label} for label in labels])
    for reply, own in zip(labels, problems, strict=True):
        assert [p for p in problems if grader.grade(p, reply).correct] == [own]
        assert grader.grade(own, reply.replace("_", " ").capitalize().rstrip("?") + ".").correct


@pytest.mark.parametrize("name", ["json_gold", "sql_gold", "snake_label"])
def test_the_reported_golds(grader, shared, name):
    file = shared / f"cases/training-inputs/{name}.jsonl"
    for case in map(json.loads, file.read_text("utf-8").splitlines()):
        assert grader.grade(load(case["gold"]), case["response"]).correct == case["correct"]


@pytest.mark.parametrize("result", [(0.5, "Too long."), {"score": 0.5, "feedback": "Too long."}])
def test_a_verifiers_feedback_is_recorded(grader, result):
    verdict = grader.grade(load("a", verifier=lambda problem, response: result), "b")
    assert verdict.record() == {"status": "wrong", "score": 0.5, "feedback": "Too long."}
