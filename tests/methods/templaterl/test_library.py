import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratagem.core.errors import StratagemError
from stratagem.methods.templaterl.actions import DEFAULT_ACTIONS
from stratagem.methods.templaterl.changes import add_mined, apply_edit, merge, record_outcomes
from stratagem.methods.templaterl.library import Library, SolvedExample, Template
from stratagem.methods.templaterl.library_file import (
    as_text,
    load_library,
    parse_library,
    save_library,
)

WRITTEN_BY_HAND = """
[actions.guess]
prompt = "My guess is"

[actions.test]
prompt = "I test it."
can_open = false
ends = true

[[templates]]
actions = ["guess", "test"]
pcc = 2
"""


def library_of(*templates):
    return Library(actions=DEFAULT_ACTIONS, templates=templates)


@given(st.text() | st.text("a\\'\"\n\r\t\x1b#"))
def test_any_text_survives_the_file(tmp_path_factory, text):
    example = SolvedExample(question=text, response=f"\n{text}\n", answer=text)
    library = library_of(Template(actions=["CoT"], pcc=1, example=example, questions=[text] * 3))
    path = tmp_path_factory.getbasetemp() / "library.toml"
    save_library(library, path)
    assert load_library(path) == library


def test_a_person_can_write_one(tmp_path):
    (tmp_path / "library.toml").write_text(WRITTEN_BY_HAND)
    assert load_library(tmp_path / "library.toml").templates[0].name == "guess>test"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["guess", "test"]', '["gues"]', r"line 11: templates\[1\].*Did you mean 'guess'"),
        ('["guess", "test"]', '["test"]', "line 11.*test cannot come first"),
        ('["guess", "test"]', '["guess", "test", "guess"]', "nothing can follow test"),
        ('["guess", "test"]', "[]", r"templates\[1\].actions: this list is empty"),
        ("pcc = 2", 'pcc = "many"', r"line 12, templates\[1\].pcc: .* not 'many'"),
        (
            "pcc = 2",
            'pcc = 2\n[[templates]]\nactions = ["guess", "test"]\npcc = 1',
            "line 14.*2 times",
        ),
        ("ends =", "end =", "line 8, actions.test: unknown key 'end'. Did you mean 'ends'"),
        ('"My guess is"', '"My guess is', "not valid TOML.*line 3"),
        ("[actions.guess]", "format = 3\n[actions.guess]", "has format 3"),
    ],
)
def test_a_mistake_is_reported_with_its_place(tmp_path, old, new, message):
    (tmp_path / "library.toml").write_text(WRITTEN_BY_HAND.replace(old, new))
    with pytest.raises(StratagemError, match=message):
        load_library(tmp_path / "library.toml")


def test_a_library_file_cannot_name_code_to_run(tmp_path):
    (tmp_path / "library.toml").write_text('actions = "os:getcwd"\ntemplates = []')
    with pytest.raises(StratagemError, match="actions: it should be a valid dictionary"):
        load_library(tmp_path / "library.toml")


COMMENTED = """\
# About it.
[actions.guess]  # Beside a table.
prompt = "My guess is # not a comment"

# Above a template.
[[templates]]
actions = ["guess"]  # Beside a key.
pcc = 2
pinned = true

# Above one that goes.
[[templates]]
actions = ["guess", "guess"]
pcc = 3
origin = "search"
# At the end.
"""
INLINE = """\
templates = [
    # Above a template.
    { actions = ["guess"], pcc = 2, pinned = true },
    { actions = ["guess", "guess"], pcc = 3, origin = "search" },  # Beside one that goes.
]
actions = { guess = { prompt = "My guess is" } }
"""


def seen(template=None, correct=True, pcc=2, **mined):
    more = {"subquestions": 1, "question": "Why?"} if mined else {}
    return {"template": template, "correct": correct, "pcc": pcc, **more, **mined}


def by_name(library):
    return {template.name: template for template in library.templates}


@pytest.mark.parametrize("text", [COMMENTED, COMMENTED.replace("\n", "\r\n"), INLINE])
def test_comments_survive_counting_growth_and_eviction(text):
    library = parse_library(text, "")
    assert as_text(library, text) == text
    example = {"response": "a\n[[templates]]\n# b", "answer": "1"}
    happened = [
        seen("guess"),
        seen("guess>guess", False),
        seen(mined=["guess"] * 3, example=example),
    ]
    changed = add_mined(record_outcomes(library, happened, 0.9), happened, "training", most=2)
    written = as_text(changed, text)
    assert parse_library(written, "") == changed
    assert list(by_name(changed)) == ["guess", "guess>guess>guess"]
    assert all(f"#{line.partition('#')[2]}" in written for line in text.splitlines() if "#" in line)


def test_a_template_keeps_its_record_and_old_outcomes_fade():
    library = library_of(Template(actions=["CoT"], pcc=2))
    library = record_outcomes(library, [seen("CoT"), seen("CoT", False), seen("CoT", pcc=5)], 0.5)
    [template] = record_outcomes(library, [seen("CoT")], 0.5).templates
    assert (template.uses, template.successes) == (4, 3)
    assert template.outcomes == ((2, 1.5, 0.5), (5, 0.5, 0))


def test_growth_merges_by_problem_is_bounded_and_spares_what_a_person_chose():
    library = library_of(
        Template(actions=["SA"], pcc=9),
        Template(actions=["DC"], pcc=1, origin="search", support=1, disabled=True),
        Template(actions=["OST"], pcc=4, origin="search", support=1, uses=9, successes=8),
        Template(actions=["CoT"], pcc=1, origin="search", uses=9),
    )
    found = [seen(mined=[name]) for name in ("OST", "OST", "SA", "DC")] + [seen(mined=["SA", "SR"])]
    after = by_name(add_mined(library, found, "test", most=4))
    assert list(after) == ["SA", "DC", "OST", "SA>SR"]
    assert (after["OST"].support, after["OST"].pcc, after["SA"].pcc) == (2, 3, 9)
    assert (after["DC"].disabled, after["SA>SR"].origin) == (True, "test")
    assert list(by_name(add_mined(library, found, "test", most=1))) == ["SA", "DC"]


def test_an_edit_changes_what_it_touched_and_keeps_what_training_learned():
    before = library_of(*(Template(actions=[name], pcc=2) for name in ("SA", "OST", "CoT")))
    happened = [seen("SA"), seen(mined=["SA", "SR"]), seen(mined=["DC"]), seen(mined=["SA", "CoT"])]
    live = add_mined(record_outcomes(before, happened, 1), happened, "training", 9)
    actions = {name: action for name, action in DEFAULT_ACTIONS.items() if name != "SR"}
    actions["SA"] = actions["SA"].but(prompt="Reworded")
    templates = [
        Template(actions=["SA"], pcc=2, pinned=True),
        Template(actions=["CoT"], pcc=2),
        Template(actions=["DC"], pcc=2, disabled=True),
        Template(actions=["DC", "CoT"], pcc=5),
    ]
    after = apply_edit(live, before, Library(actions=actions, templates=templates))
    found = by_name(after)
    assert list(found) == ["SA", "CoT", "DC", "SA>CoT", "DC>CoT"]
    assert (found["SA"].pinned, found["SA"].uses, after.actions["SA"].prompt) == (
        True,
        1,
        "Reworded",
    )
    assert (found["DC"].disabled, found["DC"].origin) == (True, "hand")


def test_a_merge_adds_evidence_and_keeps_apart_actions_that_differ():
    def one(pcc, support, **changes):
        templates = [
            Template(actions=[n], pcc=pcc, support=support, origin="search") for n in ("SA", "DC")
        ]
        return Library(actions=DEFAULT_ACTIONS | changes, templates=templates)

    library, renamed = merge(one(1, 3), one(5, 1, DC=DEFAULT_ACTIONS["DC"].but(prompt="Other")))
    assert (renamed, library.actions["DC_2"].prompt) == ({"DC": "DC_2"}, "Other")
    assert [(t.name, t.pcc, t.support) for t in library.templates] == [
        ("SA", 2, 4),
        ("DC", 1, 3),
        ("DC_2", 5, 1),
    ]
    assert library.action_shares()["SA"] == 0.5
    with pytest.raises(StratagemError, match="may not compare"):
        merge(library, library.but(pcc="model"))


def test_tables_in_any_order_are_updated():
    tables = (f"[[templates]]  # {n}\nactions = {['a'] * n}\npcc = 1\n" for n in range(1, 40))
    text = "".join(tables) + (
        '[actions."a"]\nprompt = """\n[[templates]]\n"""\n'
        '[templates.example]\nquestion = "q"\nresponse = "r"\nanswer = "1"'
    )
    changed = record_outcomes(parse_library(text, ""), [seen("a"), seen(">".join("a" * 39))], 1)
    changed = changed.but(actions={"a": changed.actions["a"].but(max_tokens=7)})
    assert parse_library(as_text(changed, text), "") == changed


@pytest.mark.parametrize(
    ("text", "old", "new", "line"),
    [
        (INLINE, "pcc = 3", 'pcc = "x"', 4),
        (INLINE, "pcc = 3", "pcx = 3", 4),
        (INLINE, '"My guess is"', "1", 6),
        (COMMENTED, "pinned = true", "pinned = 7", 9),
        (COMMENTED, "pcc = 3\n", "", 13),
        (COMMENTED, '["guess", "guess"]', '[\n"guess",\n5]', 13),
        (COMMENTED.replace("\n", "\r\n"), "pcc = 3", "pcc = []", 14),
        (COMMENTED + '[actions.late]\nprompt = """\npcc = 1"""\nends = true', "ends", "end", 20),
    ],
)
def test_a_mistake_has_its_line_in_any_layout(text, old, new, line):
    with pytest.raises(StratagemError, match=f"line {line}[,:]"):
        parse_library(text.replace(old, new), "")


@pytest.mark.parametrize("first", [COMMENTED, INLINE, WRITTEN_BY_HAND.rstrip()])
@pytest.mark.parametrize("second", [COMMENTED, INLINE, COMMENTED.rpartition("\n#")[0]])
def test_files_of_any_layout_are_merged_with_their_comments(first, second):
    second = second.replace("guess", "try").replace("# ", "# Second: ")
    library, _ = merge(parse_library(first, ""), parse_library(second, ""))
    written = as_text(library, first, second)
    assert parse_library(written, "") == library
    lines = (first + "\n" + second).splitlines()
    assert all(line.partition("#")[2] in written for line in lines)


APPENDED = f"""{COMMENTED}
[actions.late]
prompt = "Later,"

# Added last.
[[templates]]
actions = ["late"]
pcc = 4
"""


@pytest.mark.parametrize(
    ("old", "new", "line"), [('"Later,"', "1", 19), ("pcc = 4", 'pcc = "x"', 24)]
)
def test_a_mistake_in_appended_tables_has_its_line(old, new, line):
    with pytest.raises(StratagemError, match=f"line {line},"):
        parse_library(APPENDED.replace(old, new), "")


def test_appended_tables_are_updated_and_keep_their_comments():
    changed = record_outcomes(parse_library(APPENDED, ""), [seen("late"), seen("guess")], 1)
    written = as_text(changed, APPENDED)
    assert parse_library(written, "") == changed
    assert "# Added last." in written
