"""Search by kind, validation and discovery."""

import asyncio
import re
from types import SimpleNamespace

import pytest

from stratagem.core.config import parse
from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.methods.templaterl.build import LibraryBuilder
from stratagem.methods.templaterl.discovery import best_openings
from stratagem.methods.templaterl.kind_mcts import KindMCTS
from stratagem.methods.templaterl.library_file import as_text, parse_library
from stratagem.methods.templaterl.retrieval import Query, RetrievalConfig, retrieve
from stratagem.methods.templaterl.rollout import GuidanceConfig, TemplateRL
from stratagem.methods.templaterl.search_config import SearchConfig
from stratagem.methods.templaterl.trials import Trials, beats
from stratagem.methods.templaterl.validated import ValidatedBuilder
from stratagem.methods.writer import Writer
from stratagem.verifiers import Grader
from tests.support import Scripted

ACTIONS = {name: {"prompt": name} for name in "ABC"}
BY_KIND = {"tree": "kind", "actions": ACTIONS, "depth": 2, "iterations": 10, "children": 4}
BY_KIND |= {"exploration": 0.5, "validation": 8, "pcc": "lexical"}


def problems(*kinds, count=12):
    return [
        Problem(id=f"{kind}{n}", question=f"Do {kind} number {n}.", answer="7", kind=kind)
        for n in range(count)
        for kind in kinds
    ]


def model(is_right):
    """`is_right(kind, number, prompts)` decides the answer."""

    def reply(context, params):
        if params.role != "answer":
            return " hm"
        kind, number = re.search(r"Do (\w+) number (\d+)", context[0].text).groups()
        prompts = "".join(span.text.strip() for span in context if span.role == "action")
        return f"{7 if is_right(kind, int(number), prompts) else 8}}}$"

    return Scripted(reply)


def build(sampler, seeds, folder, proposer=None, **config):
    builder = LibraryBuilder(
        sampler, sampler.prompter, Grader(), SearchConfig(**BY_KIND | config), seed=0
    )
    building = ValidatedBuilder(builder, proposer).build(seeds, "m", folder / "search.jsonl", "")
    return asyncio.run(building)


def routes(kind, _, prompts):
    return kind == "easy" or prompts == {"x": "AB", "y": "C"}.get(kind)


@pytest.mark.parametrize("tree", [{}, {"tree": "problem", "reward": "verifier", "iterations": 14}])
def test_each_kind_gets_the_path_that_beats_the_unguided_model(tmp_path, caplog, tree):
    seeds, sampler = problems("x", "y", "easy", "hopeless"), model(routes)
    library = build(sampler, seeds, tmp_path, **tree)
    assert {t.name: {k: g.size for k, g in t.gains.items()} for t in library.templates} == {
        "A>B": {"x": 1},
        "C": {"y": 1},
    }
    assert "'easy' get no template: the best path had 100% against 100%" in caplog.text
    assert "'hopeless' get no template: no path" in caplog.text
    spans = (asyncio.run(model(routes).sample(*call)) for call in sampler.calls)
    assert library.search.sampled_tokens == sum(len(span.ids) for span in spans)
    assert parse_library(as_text(library), "").templates == library.templates

    assert build(idle := model(routes), seeds, tmp_path, **tree) == library
    assert not idle.calls

    method = TemplateRL(Writer(sampler, sampler.prompter, 1.0), library, GuidanceConfig())
    guided = [asyncio.run(method.rollout(problem.blind(), 1, 0)) for problem in seeds[:4]]
    assert [guided[at].template for at in (0, 1, 3)] == ["A>B", "C", None]
    assert (guided[2].template,) == library.fallbacks["easy"]


def test_a_path_that_works_only_where_it_was_found_is_left_out(tmp_path):
    library = build(model(lambda _, n, prompts: n >= 8 and prompts == "A"), problems("x"), tmp_path)
    assert (library.search.solved > 0, library.templates) == (True, ())
    assert parse_library(as_text(library), "") == library
    assert retrieve(library, Query("?", 1, 1, "x"), 2, RetrievalConfig(), None) == []


def test_seeds_that_the_search_never_tried_do_not_count_as_unsolved(tmp_path):
    library = build(model(routes), problems("easy", count=30), tmp_path, iterations=1)
    assert (library.search.solved, library.search.seeds) == (4, 4)


def test_uct_spends_its_rollouts_on_the_path_that_works_and_stops_once_sure():
    sampler, config = model(routes), SearchConfig(**BY_KIND | {"iterations": 50, "votes": 30})
    trials = Trials(Writer(sampler, sampler.prompter, 1.0), Grader(), config.actions, 0)
    search = KindMCTS(problems("x"), trials, config)
    assert asyncio.run(search.run()) == [("A", "B")]
    assert 30 <= sum(trial.correct for trial in search.tried) < len(search.tried) < 70


@pytest.mark.parametrize(
    ("won", "lost", "passes"),
    [(0, 0, False), (4, 0, False), (5, 0, True), (6, 1, False), (7, 1, True)],
)
def test_the_sign_test(won, lost, passes):
    guided = [SimpleNamespace(correct=c) for c in [True] * won + [False] * lost + [True, False]]
    unguided = [SimpleNamespace(correct=c) for c in [False] * won + [True] * lost + [True, False]]
    assert beats(guided, unguided) == passes


def test_a_kind_with_too_few_seeds_is_named(tmp_path, caplog):
    with pytest.raises(StratagemError, match="Raise seeds"):
        build(model(routes), problems("x", "y", count=7), tmp_path)
    build(model(routes), problems("x") + problems("y", count=7), tmp_path)
    assert "get no template: y. Raise seeds" in caplog.text


@pytest.mark.parametrize("proposed", [False, True])
def test_an_opening_is_discovered_and_kept_once_it_validates(tmp_path, proposed):
    def reply(context, params):
        if params.role == "answer":
            return f"{7 if 'Count them up:' in ''.join(s.text for s in context) else 8}}}$"
        lucky = not proposed and len(context) == 1 and params.seed % 7 == 0
        return "Count them up: 3 and 4" if lucky else "It must be 8"

    other = Scripted(lambda _, params: ["Count them up:", "Just guess it."][params.seed % 2])
    proposer = Writer(other, other.prompter, 1.0) if proposed else None
    settings = {"discover": 2, "depth": 1, "validation": 16}
    library = build(Scripted(reply), problems("x", count=24), tmp_path, proposer, **settings)
    [[name]] = [template.actions for template in library.templates]
    assert library.actions.keys() == {*ACTIONS, name}
    assert library.actions[name].prompt == "Count them up:"


def test_an_opening_holds_nothing_of_its_own_problem():
    asked = [Problem(id="", question=f"Count the {what}.") for what in ("plums", "pears", "nuts")]
    texts = ["To count the plums, add", "First we take $x$", "So 4", "Wrong every time"]
    scored = [(asked[0], text, float(text != texts[3])) for text in texts]
    assert best_openings(scored, asked, 5) == ["First we take", "To count the"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"discover": 2, "tree": "problem"}, "Set tree"),
        ({"proposer": "m"}, "Set discover"),
        ({"tree": "kind", "validation": 0}, "validation above 0"),
    ],
)
def test_settings_that_do_not_fit_are_refused(keys, message):
    with pytest.raises(StratagemError, match=message):
        parse(SearchConfig, keys, "Options")


def test_a_kind_without_a_template_keeps_its_own_opening_in_training_only(tmp_path):
    sampler = Scripted(lambda _, params: "7}$" if params.role == "answer" else "It must be 7")
    library = parse_library(as_text(build(sampler, seeds := problems("x"), tmp_path)), "")
    own, _ = library.fallbacks["x"]
    assert (library.templates, library.actions[own].prompt) == ((), "It must be")
    method = TemplateRL(Writer(sampler, sampler.prompter, 1.0), library, GuidanceConfig())
    taken = tuple(asyncio.run(method.rollout(seeds[0], n, 0)).template for n in range(2))
    assert taken == library.fallbacks["x"]
    assert retrieve(library, Query("?", 1, 1, "x"), 2, RetrievalConfig(), None) == []
    with pytest.raises(StratagemError, match=r"fallbacks\.x .*no action 'Z'"):
        parse_library(as_text(library).replace(f'["{own}"', '["Z"'), "")
