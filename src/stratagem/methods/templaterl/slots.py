"""Slots in an action's prompt, which are filled with the numbers of the problem at hand."""

import re

NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
LAST = "<last number>"
_SLOT = re.compile(rf"<number [1-9]\d{{0,2}}>|{LAST}")
_SIGNED = re.compile(rf"(?:(?<![\w)])-)?{NUMBER.pattern}")


def read_slots(question: str, written: str) -> dict[str, str]:
    """Each slot's value: the question's numbers in turn, and the last one that was `written`."""
    numbers = enumerate(NUMBER.findall(question), 1)
    last = {LAST: found[-1]} if (found := _SIGNED.findall(written)) else {}
    return last | {f"<number {at}>": number for at, number in numbers}


def fill_slots(prompt: str, question: str, written: str) -> str:
    """The prompt with its slots filled. It ends before the first that has no value."""
    if not (slots := _SLOT.findall(prompt)):
        return prompt
    values = read_slots(question, written)
    if missing := [slot for slot in slots if slot not in values]:
        prompt = prompt.partition(missing[0])[0].rstrip()
    return _SLOT.sub(lambda slot: values[slot[0]], prompt)
