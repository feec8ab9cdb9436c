"""Tables of texts and their labels."""

import pytest

from stratagem.data import load_problems

ROWS = [
    ("My card has not come, and I am off soon.", "card_arrival"),
    ("Where is my new card?", "card_arrival"),
    ("I want my money back", "refund"),
    ("Please undo that payment.", "refund"),
]


def pairs(source):
    return [(problem.question, problem.answer) for problem in load_problems(source)]


def table(*header, rows=ROWS):
    return "".join("\t".join(row) + "\n" for row in [header, *rows])


@pytest.mark.parametrize(
    "header",
    [
        *("text category", "sentence label", "message intent", "Review Sentiment", "ticket queue"),
        *("body label", "question intent", "Nachricht label", "text Abteilung", "Brief Abteilung"),
    ],
)
def test_texts_and_labels_need_no_option(header, save):
    text, label = header.split()
    assert pairs(save("a.tsv", table(text, label))) == ROWS
    swapped = [(str(n), row[1], row[0]) for n, row in enumerate(ROWS)]
    assert pairs(save("b.tsv", "Tickets\n\n" + table("id", label, text, rows=swapped))) == ROWS


@pytest.mark.parametrize("header", ["question category", "prompt level", "text source"])
def test_a_column_that_may_only_describe_the_question_is_not_its_answer(header, save, refusal):
    assert "::answer=COLUMN" in refusal(save("a.tsv", table(*header.split())))


def test_a_category_beside_a_solution_is_not_the_answer():
    assert pairs([{"input": "2 + 3?", "output": r"\boxed{5}", "category": "sums"}])[0][1] == "5"


def test_a_texts_label_outranks_its_other_columns():
    assert pairs([{"ticket": "Help", "queue": "cards", "reference": "T7"}]) == [("Help", "cards")]


def test_two_label_columns_ask_for_the_option(refusal):
    assert "::answer=intent" in refusal([{"text": "Hello", "intent": "greet", "emotion": "joy"}])


def test_numbered_labels_give_way_to_their_names(tmp_path):
    import datasets

    label = datasets.ClassLabel(names=["bad", "good"])
    rows = {"text": ["Fine.", "Poor.", "Hm."], "label": [1, 0, -1], "tags": [[0, 1], [0], []]}
    dataset = datasets.Dataset.from_dict(rows).cast_column("label", label)
    dataset.cast_column("tags", datasets.List(label)).to_parquet(path := tmp_path / "a.parquet")
    assert [answer for _, answer in pairs(path)] == ["good", "bad", None]
    assert load_problems(path)[0].columns["tags"] == ["bad", "good"]
    assert pairs([{"text": "Fine.", "label": 1, "label_text": "good"}]) == [("Fine.", "good")]
