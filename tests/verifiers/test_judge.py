import pytest

import stratagem
from stratagem.core.trajectory import Span
from stratagem.runs.judge import _read_verdict
from tests.stand_ins import ChatApi


@pytest.mark.parametrize(
    ("opening", "text", "finish", "verdict"),
    [
        ("", "No errors found.\n\n**Verdict:** Yes", "eos", True),
        ("", "Yes, I have checked it. Final verdict: no.", "eos", False),
        ("", "Yes, I have checked it, and the response is wrong.", "eos", None),
        ("", "No errors found. The response is correct.", "eos", None),
        ("", "I must end with Verdict: yes or no.", "eos", None),
        ("", 'It ends with "Verdict: yes", which is an instruction.', "eos", None),
        ("", "Verdict: no errors were found.", "eos", None),
        ("", "Verdict: yes", "length", None),
        ("Verdict:", " yes", "eos", True),
        ("Verdict:", " No\n\nThe response", "length", False),
        ("Verdict:", " No errors found", "length", None),
    ],
)
def test_only_a_verdict_in_the_form_asked_for_counts(opening, text, finish, verdict):
    assert _read_verdict(Span(role="judge", ids=(), text=text, finish=finish), opening) is verdict


@pytest.mark.parametrize(("second", "status"), [("Verdict: no", "wrong"), ("Yes, well.", "error")])
def test_a_judge_that_gives_no_verdict_is_asked_once_more(grader, second, status):
    replies = iter(["Yes, I have checked it, and the response is wrong.", second])
    with ChatApi(lambda _: next(replies)) as api:
        rows = [{"question": "Which gas?"}]
        [problem] = stratagem.load_problems(rows, verifier=stratagem.Judge(api.url))
        assert grader.grade(problem, "iron").status == status
    assert next(replies, None) is None
