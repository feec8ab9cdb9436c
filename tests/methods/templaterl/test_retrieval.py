from collections import Counter
from random import Random

import pytest

from stratagem.methods.templaterl.actions import DEFAULT_ACTIONS
from stratagem.methods.templaterl.changes import record_outcomes
from stratagem.methods.templaterl.library import Library, Template
from stratagem.methods.templaterl.pcc import count_subquestions
from stratagem.methods.templaterl.retrieval import Query, RetrievalConfig, retrieve
from stratagem.models.encoder import Encoder

ENCODER = Encoder("sentence-transformers/all-MiniLM-L6-v2")
QUERY = Query("What is the area of a circle with radius 3?", pcc=2, subquestions=5)
LIBRARY = Library(
    actions=DEFAULT_ACTIONS,
    templates=[
        Template(actions=["SA"], pcc=2, subquestions=1, questions=["How many apples has Ada?"]),
        Template(actions=["DC"], pcc=9, subquestions=5),
        Template(actions=["OST"], pcc=8, subquestions=0, questions=["Find the area of a circle."]),
        Template(
            actions=["CoT"], pcc=3, subquestions=4, questions=["How long is a square's side?"]
        ),
    ],
)


def names(library=LIBRARY, count=1, query=QUERY, random=None, **config):
    found = retrieve(library, query, count, RetrievalConfig(**config), ENCODER, random)
    return [template.name for template in found]


def changed(**by_name):
    return LIBRARY.but(templates=tuple(t.but(**by_name.get(t.name, {})) for t in LIBRARY.templates))


@pytest.mark.parametrize(
    ("retrieval", "best"),
    [("pcc", "SA"), ("subquestions", "DC"), ("semantic", "OST"), ("unified", "CoT")],
)
def test_each_metric_finds_its_own_nearest(retrieval, best):
    assert names(retrieval=retrieval) == [best]


def test_unified_follows_its_weights():
    assert names(retrieval="unified", rank_weights=(0, 1, 0)) == ["DC"]


def test_ties_go_to_the_better_supported():
    library = changed(SA={"pcc": 1.9, "support": 1}, DC={"pcc": 2.1, "support": 5}, OST={"pcc": 2})
    assert names(library, 9) == ["OST", "DC", "SA", "CoT"]


@pytest.mark.parametrize("retrieval", ["pcc", "semantic", "unified", "outcome"])
def test_a_pinned_template_always_comes_and_a_disabled_one_never(retrieval):
    found = names(changed(DC={"pinned": True}, SA={"disabled": True}), 9, retrieval=retrieval)
    assert (found[0], sorted(found)) == ("DC", ["CoT", "DC", "OST"])


def test_outcomes_count_where_problems_are_alike():
    library = changed(
        OST={"outcomes": ((2, 30, 0), (9, 0, 30))}, DC={"outcomes": ((2, 0, 30), (9, 30, 0))}
    )
    assert names(library, retrieval="outcome") == ["OST"]
    assert names(library, query=QUERY._replace(pcc=9), retrieval="outcome") == ["DC"]


def test_thompson_sampling_finds_the_best_template_and_follows_when_that_changes():
    library, random = LIBRARY, Random(0)
    for best in ("DC", "CoT"):
        picks = []
        for _ in range(40):
            picks += names(library, random=random, retrieval="outcome")
            outcomes = [{"template": picks[-1], "pcc": 2, "correct": picks[-1] == best}] * 4
            library = record_outcomes(library, outcomes, fade=0.8)
        assert Counter(picks[-20:]).most_common(1)[0][0] == best


def test_more_relations_make_more_sub_questions():
    assert count_subquestions("What is 2 + 2?") == 1
    assert (
        count_subquestions("Ada has twice what Bo has, then buys 3 more. What is the total?") == 5
    )


@pytest.mark.parametrize(("retrieval", "count"), [("pcc", 2), ("subquestions", 5)])
def test_with_rounding_a_well_supported_mean_beats_a_lone_exact_match(retrieval, count):
    lone = Template(actions=["SA"], pcc=count, support=1)
    library = LIBRARY.but(templates=(lone, Template(actions=["DC"], pcc=count + 0.1, support=30)))
    assert names(library, retrieval=retrieval) == ["SA"]
    assert names(library, retrieval=retrieval, round_pcc=True) == ["DC"]
