"""Whether an answer says what the gold says.

Lists, tuples, labels, units, words and plain numbers are settled here, part by part, so that
nothing is dropped unread. What remains is a question of algebra, which the caller supplies.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from stratagem.grading.notation import compact, normalise
from stratagem.grading.numbers import measurement_error, read_number, rounding_error
from stratagem.grading.structure import (
    describes_region,
    is_name,
    is_words,
    read_collection,
    sides,
)
from stratagem.grading.units import read_quantity

Algebra = Callable[[str, str, Fraction], bool]
"""Whether a gold and an answer in LaTeX are equal, to within an absolute error."""


@dataclass(frozen=True)
class Comparison:
    algebra: Algebra
    tolerance: float | None

    def holds(self, gold: str, answer: str) -> bool:
        gold, answer = normalise(gold), normalise(answer)
        if compact(gold) == compact(answer):
            return True
        if is_words(gold) and _letters(gold) == _letters(answer):
            return True
        if describes_region(gold) or describes_region(answer):
            return self.algebra(gold, answer, Fraction(0))
        return self._same_collection(gold, answer)

    def _same_collection(self, gold_text: str, answer_text: str) -> bool:
        gold, answer = read_collection(gold_text), read_collection(answer_text)
        if gold.is_single and len(answer.parts) > 1 and answer.brackets in ("", "{}"):
            # Either the answer restates itself, or the gold `30,150` is a list after all.
            if all(self._same_part(gold.parts[0], part) for part in answer.parts):
                return True
            gold = read_collection(gold_text.replace(",", ", "))
        if len(gold.parts) != len(answer.parts):
            return False
        if gold.is_ordered or answer.is_ordered:
            return gold.lines_up_with(answer) and all(
                map(
                    self._same_entry if gold.brackets else self._same_part, gold.parts, answer.parts
                )
            )
        return self._pair_off(gold.parts, answer.parts)

    def _pair_off(self, golds: Sequence[str], answers: Sequence[str]) -> bool:
        unmatched = list(answers)
        for gold in golds:
            likeliest_first = sorted(unmatched, key=lambda part: compact(part) != compact(gold))
            match = next((part for part in likeliest_first if self._same_entry(gold, part)), None)
            if match is None:
                return False
            unmatched.remove(match)
        return True

    def _same_entry(self, gold: str, answer: str) -> bool:
        if read_collection(gold).brackets or read_collection(answer).brackets:
            return self._same_collection(gold, answer)
        return self._same_part(gold, answer)

    def _same_part(self, gold: str, answer: str) -> bool:
        if compact(gold) == compact(answer):
            return True
        (*gold_left, gold_value), (*answer_left, answer_value) = sides(gold), sides(answer)
        if gold_left and answer_left:
            if compact(gold_left[0]) != compact(answer_left[0]):
                return self.algebra(gold, answer, Fraction(0))
        elif gold_left and not is_name(gold_left[0]):
            return False
        elif answer_left and not all(map(is_name, answer_left[0].split("+"))):
            # Working such as `3 + 4 = 7` must be right; `2x + 1 = 7` is not the number 7.
            if not self._same_quantity(gold_value, answer_left[0]):
                return False
        if gold_left or answer_left:
            return self._same_collection(gold_value, answer_value)
        return self._same_quantity(gold_value, answer_value)

    def _same_quantity(self, gold_text: str, answer_text: str) -> bool:
        gold, answer = read_quantity(gold_text), read_quantity(answer_text)
        if gold.unit and answer.unit:
            return gold.unit == answer.unit and self._same_value(gold.value, answer.value)
        if "percent" not in gold.unit | answer.unit:
            return self._same_value(gold.value, answer.value)
        # 15% is 0.15, and also the 15 of "what percentage?"; but 0.15% is never 0.15.
        percentage = read_number(gold.value if gold.unit else answer.value)
        if percentage is None:
            return self._same_value(gold.value, answer.value)
        share = str(percentage / 100)
        return (
            self._same_value(share, answer.value)
            if gold.unit
            else self._same_value(gold.value, share)
        ) or (not 0 < abs(percentage) < 1 and self._same_value(gold.value, answer.value))

    def _same_value(self, gold: str, answer: str) -> bool:
        if compact(gold) == compact(answer):
            return True
        if is_words(gold) or is_words(answer):
            return _letters(gold) == _letters(answer)
        if ":" in gold and ":" in answer:
            # As fractions, the times 4:30 and 2:15 would be equal.
            golds, answers = gold.split(":"), answer.split(":")
            return len(golds) == len(answers) and all(map(self._same_value, golds, answers))
        error = max(
            Fraction(str(self.tolerance or 0)),
            measurement_error(gold),
            rounding_error(gold),
            rounding_error(answer),
        )
        gold_number, answer_number = read_number(gold), read_number(answer)
        if gold_number is not None and answer_number is not None:
            return abs(gold_number - answer_number) <= error
        return self.algebra(gold, answer, error)


def _letters(words: str) -> str:
    return compact(re.sub(r"^(?:an?|the) |[.!]$|(?<=[a-z])-(?=[a-z])", "", words.casefold()))
