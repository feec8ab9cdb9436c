"""Slots in an action's prompt, which are filled with the numbers of the problem at hand."""

import re

LAST = "<last number>"
NUMBER = r"(?:(?<![\w)])-)?\d+(?:[.,]\d+)*"
SIGN = r"[-+*/\u00d7\u00f7] "
_SLOT = re.compile(rf"<(?:number|term) [1-9]\d{{0,2}}>|{LAST}")


def read_slots(question: str, written: str) -> dict[str, str]:
    """Each slot's value: the question's numbers in turn, the same with the sign before them as
    terms, and the last number that was `written`."""
    found = list(enumerate(re.findall(f"({SIGN})?({NUMBER})", question), 1))
    slots = {LAST: numbers[-1]} if (numbers := re.findall(NUMBER, written)) else {}
    slots |= {f"<number {at}>": number for at, (_, number) in found}
    return slots | {f"<term {at}>": sign + number for at, (sign, number) in found if sign}


def fill_slots(prompt: str, question: str, written: str) -> str | None:
    """The prompt with its slots filled, or None if one has no value."""
    if not (slots := set(_SLOT.findall(prompt))):
        return prompt
    values = read_slots(question, written)
    return _SLOT.sub(lambda slot: values[slot[0]], prompt) if slots <= values.keys() else None


def advance_slots(prompt: str) -> str:
    """The same step for the question's next number."""
    return re.sub(r"(?<=<number )\d+|(?<=<term )\d+", lambda n: str(int(n[0]) + 1), prompt)
