"""Which actions may follow which."""

import pytest

from stratagem.core.errors import StratagemError
from stratagem.core.formats import settings_key
from stratagem.core.seeds import fingerprint
from stratagem.methods.templaterl.actions import DEFAULT_ACTIONS, allowed_next
from stratagem.methods.templaterl.changes import merge
from stratagem.methods.templaterl.library_file import as_text, parse_library


def library(opening="First", template='"a", "b"', after='"a"'):
    text = f"""
        [actions]
        a = {{ prompt = "{opening}", after = [] }}
        b = {{ prompt = "Then", after = [{after}], can_open = false }}
        c = {{ prompt = "Or" }}
        [[templates]]
        actions = [{template}]
        pcc = 1
    """
    return parse_library(text, "mine.toml")


def test_an_action_follows_only_those_that_it_names():
    actions = parse_library(as_text(library()), "").actions
    found = [allowed_next(actions, taken) for taken in ((), "a", "ab", "c")]
    assert found == [["a", "c"], ["b", "c"], ["c"], ["c"]]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"template": '"c", "b"'}, "b cannot follow c"), ({"after": '"z"'}, "b.after names no")],
)
def test_a_mistake_in_the_order_is_named(change, message):
    with pytest.raises(StratagemError, match=message):
        library(**change)


def test_merging_keeps_both_libraries_orders_under_a_new_name():
    both, renamed = merge(library(), library("Begin"))
    assert (renamed, both.actions["b"].after) == ({"a": "a_2"}, ("a", "a_2"))
    assert [template.name for template in both.templates] == ["a>b", "a_2>b"]


def test_an_action_without_an_order_finds_what_was_stored_before_actions_had_one():
    action = DEFAULT_ACTIONS["DC"].model_dump()
    keys = ["prompt", "max_tokens", "stop", "can_open", "ends", "keywords"]
    assert settings_key(action) == fingerprint({key: action[key] for key in keys})
    assert settings_key(action | {"after": ["SA"]}) != settings_key(action)
