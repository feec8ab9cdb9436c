import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratagem.core.errors import StratagemError
from stratagem.methods.templates.actions import DEFAULT_ACTIONS
from stratagem.methods.templates.library import Example, Library, Template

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


def test_retrieval_is_by_distance_and_ties_go_to_the_better_supported():
    library = library_of(
        Template(actions=["DC"], pcc=1.9, support=1),
        Template(actions=["SA"], pcc=2.1, support=5),
        Template(actions=["OST"], pcc=2.0, support=0),
        Template(actions=["CoT"], pcc=4.0, support=9),
    )
    assert [template.name for template in library.nearest(2, 3)] == ["OST", "SA", "DC"]
    assert len(library.nearest(2, 10)) == 4


@given(st.text() | st.text("a\\'\"\n\r\t\x1b#"))
def test_any_text_survives_the_file(tmp_path_factory, text):
    example = Example(question=text, response=f"\n{text}\n", answer=text)
    library = library_of(Template(actions=["CoT"], pcc=1, example=example))
    path = tmp_path_factory.getbasetemp() / "library.toml"
    library.save(path)
    assert Library.load(path) == library


def test_a_person_can_write_one(tmp_path):
    (tmp_path / "library.toml").write_text(WRITTEN_BY_HAND)
    assert Library.load(tmp_path / "library.toml").templates[0].name == "guess>test"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["guess", "test"]', '["gues"]', r"templates\[1\].*Did you mean 'guess'"),
        ('["guess", "test"]', '["test"]', "test cannot come first"),
        ('["guess", "test"]', '["guess", "test", "guess"]', "nothing can follow test"),
        ('["guess", "test"]', "[]", r"templates\[1\].actions: this list is empty"),
        ("pcc = 2", 'pcc = "many"', r"templates\[1\].pcc: .* not 'many'"),
        ("pcc = 2", 'pcc = 2\n[[templates]]\nactions = ["guess", "test"]\npcc = 1', "2 times"),
        ("ends =", "end =", "actions.test: unknown key 'end'. Did you mean 'ends'"),
        ('"My guess is"', '"My guess is', "not valid TOML.*line 3"),
        ("[actions.guess]", "format = 2\n[actions.guess]", "has format 2"),
    ],
)
def test_a_mistake_is_reported_with_its_place(tmp_path, old, new, message):
    (tmp_path / "library.toml").write_text(WRITTEN_BY_HAND.replace(old, new))
    with pytest.raises(StratagemError, match=message):
        Library.load(tmp_path / "library.toml")


def test_a_library_file_cannot_name_code_to_run(tmp_path):
    (tmp_path / "library.toml").write_text('actions = "os:getcwd"\ntemplates = []')
    with pytest.raises(StratagemError, match="actions: it should be a valid dictionary"):
        Library.load(tmp_path / "library.toml")
