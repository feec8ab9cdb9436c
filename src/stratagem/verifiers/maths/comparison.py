"""Whether an answer says what the gold says.

Lists, tuples, labels, units, words and plain numbers are settled here, part by part, so that
nothing is dropped unread. What remains is a question of algebra, which the caller supplies.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from stratagem.verifiers.maths.known_units import is_known_unit
from stratagem.verifiers.maths.notation import compact, normalise
from stratagem.verifiers.maths.numbers import (
    measurement_error,
    read_number,
    rounding_error,
    with_decimal_point,
)
from stratagem.verifiers.maths.structure import (
    Collection,
    as_tuples,
    describes_region,
    is_name,
    is_words,
    read_collection,
    sides,
)
from stratagem.verifiers.maths.units import PERCENT, read_quantity

Algebra = Callable[[str, str, Fraction], bool]
"""Whether a gold and an answer in LaTeX are equal, to within an absolute error."""


@dataclass(frozen=True)
class Comparison:
    algebra: Algebra
    tolerance: float | None
    question: str = ""

    def holds(self, gold: str, answer: str) -> bool:
        gold, answer = normalise(gold), normalise(answer)
        if compact(gold) == compact(answer):
            return True
        if "," not in answer or with_decimal_point(answer, unless_list=True):
            gold = with_decimal_point(gold, unless_list=True) or gold
        if "," not in gold and len(read_collection(gold).parts) == 1:
            answer = with_decimal_point(answer) or answer
        if read_number(gold) is not None and read_number(answer) is not None:
            return self._same_value(gold, answer)
        if is_words(gold) and _wording(gold) == _wording(answer):
            return True
        both_matrices = r"\begin" in gold and r"\begin" in answer
        if both_matrices or describes_region(gold) or describes_region(answer):
            return self.algebra(gold, answer, self._error_allowed(gold, answer))
        golds, answers = read_collection(gold), read_collection(answer)
        if golds.is_named != answers.is_named:
            golds, answers = as_tuples(golds), as_tuples(answers)
        try:
            if len(golds.parts) == 1 < len(answers.parts) and not answers.brackets:
                # Either the answer restates itself, or the gold `30,150` is a list after all.
                restated = (self._same_entry(golds.parts[0], part) for part in answers.parts)
                if not re.search(r"\d,\d", answer) and all(restated):
                    return True
                golds = read_collection(re.sub(",(?!0)", ", ", gold))
            return self._same_collection(golds, answers)
        except RecursionError:
            return False

    def _same_collection(self, gold: Collection, answer: Collection) -> bool:
        if len(gold.parts) != len(answer.parts):
            return False
        if gold.is_named and answer.is_named and len(gold.parts) <= 3:
            return not answer.has_or and self._pair_off(gold.parts, answer.parts)
        if gold.is_ordered or gold.is_named:
            same_shape = (gold.brackets or "()") == (answer.brackets or "()")
            in_order = map(self._same_entry, gold.parts, answer.parts)
            return same_shape and answer.has_or <= gold.has_or and all(in_order)
        return not answer.is_ordered and self._pair_off(gold.parts, answer.parts)

    def _pair_off(self, golds: list[str], answers: list[str]) -> bool:
        unmatched = list(answers)
        for gold in golds:
            likeliest_first = sorted(unmatched, key=gold.__ne__)
            match = next((part for part in likeliest_first if self._same_entry(gold, part)), None)
            if match is None:
                return False
            unmatched.remove(match)
        return True

    def _same_entry(self, gold: str, answer: str) -> bool:
        if compact(gold) == compact(answer):
            return True
        golds, answers = read_collection(gold), read_collection(answer)
        if golds.brackets or answers.brackets:
            both_or_neither_sets = (golds.brackets == "{}") == (answers.brackets == "{}")
            return both_or_neither_sets and self._same_collection(golds, answers)
        return self._same_equation(gold, answer)

    def _same_equation(self, gold: str, answer: str) -> bool:
        """Whether two equations match. Either may leave out a label such as `x =`."""
        (*gold_left, gold_value), answer_sides = sides(gold), sides(answer)
        if gold_left and len(answer_sides) > 1:
            if compact(gold_left[0]) != compact(answer_sides.pop(0)):
                return self.algebra(gold, answer, Fraction(0))
        elif gold_left and not is_name(gold_left[0]):
            return False
        *left, value = answer_sides
        # Working such as `3 + 4 = 7` has to be right, and `2x + 1 = 7` is not the number 7.
        working = [side for side in left if not _is_label(side, value)]
        return all(self._same_quantity(gold_value, side) for side in (value, *working))

    def _same_quantity(self, gold_text: str, answer_text: str) -> bool:
        (gold, gold_unit), (answer, answer_unit) = map(read_quantity, (gold_text, answer_text))
        if gold_unit and answer_unit:
            return gold_unit == answer_unit and self._same_value(gold, answer)
        if answer_unit and not is_known_unit(answer_unit, answer_text, self.question):
            return False
        percentage = read_number(gold if gold_unit else answer)
        if PERCENT not in gold_unit + answer_unit or not percentage:
            return self._same_value(gold, answer)
        # 15% is 0.15, and also the 15 that "what percentage?" asks for; 0.15% is never 0.15.
        share = str(percentage / 100)
        if self._same_value(share, answer) if gold_unit else self._same_value(gold, share):
            return True
        return abs(percentage) >= 1 and self._same_value(gold, answer)

    def _same_value(self, gold: str, answer: str) -> bool:
        if compact(gold) == compact(answer):
            return True
        if re.fullmatch("0[01]{3,}", gold):  # In a string of bits, leading zeros count.
            return False
        error = self._error_allowed(gold, answer)
        gold_number, answer_number = read_number(gold), read_number(answer)
        if gold_number is not None and answer_number is not None:
            return abs(gold_number - answer_number) <= error
        if is_words(gold) or is_words(answer):
            return _wording(gold) == _wording(answer)
        if re.fullmatch(r"\d*[A-Za-z]+\d[A-Za-z\d]*", answer) and gold.isalnum():
            return False  # `F3` is a code. As a product it would equal `3F`.
        if ":" in gold and ":" in answer:
            # As fractions, the times 4:30 and 2:15 would be equal.
            golds, answers = gold.split(":"), answer.split(":")
            return len(golds) == len(answers) and all(map(self._same_value, golds, answers))
        return self.algebra(gold, answer, error)

    def _error_allowed(self, gold: str, answer: str) -> Fraction:
        stated = Fraction(str(self.tolerance or 0))
        return max(stated, measurement_error(gold), rounding_error(gold), rounding_error(answer))


def _is_label(side: str, value: str) -> bool:
    """Whether `side` only names the value, as in `m + n = 25`. But `x + y = 0` is a line."""
    only_unknowns = re.fullmatch(r"(?!.*\b(?:not|pi)\b)[a-zA-Z\\(][a-zA-Z\\{}()+/:' ~-]*", side)
    return is_name(side) or (bool(only_unknowns) and value != "0")


def _wording(words: str) -> str:
    words = re.sub(r"(?<=[a-z])-(?=[a-z])|(?<=[a-z])[.!]$", "", words.casefold())
    return compact(re.sub(r"^(?:an?|the) (?=[a-z]{3})(?!and\b)", "", words))
