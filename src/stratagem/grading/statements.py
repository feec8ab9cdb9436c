"""Reading the answer out of the line that follows `The answer is`."""

import re

from stratagem.grading.notation import normalise
from stratagem.grading.structure import is_words, read_collection, sides
from stratagem.grading.units import QUALIFIER, read_quantity

_MATHS = r"\$\$.+?\$\$|\$(?=\S)[^$]*[^$\s]\$(?!\d)|\\\(.+?\\\)|\\\[.+?\\\]"
_END = re.compile(
    rf"(?P<skip>{_MATHS}|\b(?:Mrs?|Ms|Dr|sq|approx|[ap]\.m)\.)|(?:\.|(?<!\d)!)(?=\**(?:\s|$))|。"
    r"|,? \(?(?:because|since|which|as|where|when|so|rounded|i\.e\.)(?!\w)|, not\b"
)
_LEAD_IN = re.compile(
    r"(?i)^(?:(?:therefore|thus|then|simply|just|exactly|approximately|about|indeed|clearly"
    r"|actually|still|equal to),? )+"
)
_NUMBER = re.compile(rf"{_MATHS}|(?<![\w.])[-\u2212]?\\?[$€£]?\d(?:[\d,./:]*\d)?")


def first_clause(line: str) -> tuple[str, int]:
    """The line up to the end of its sentence or the start of an explanation, and that position."""
    end = next((end.start() for end in _END.finditer(line) if not end["skip"]), len(line))
    clause = _LEAD_IN.sub("", line[:end].strip(" *"))
    return re.sub(r"^(\$+|__?|`)([^$`]*)\1$", r"\2", clause.strip(" *")).strip(), end


def is_value(text: str) -> bool:
    """Whether it opens with maths or a quantity, as opposed to prose."""
    value = read_quantity(sides(read_collection(normalise(text)).parts[0])[-1]).value
    has_prose = is_words(re.sub(r"\\[a-zA-Z]+(?:\{[a-z]+\})?|[\\^_+=/<>]", " ", value))
    return bool(re.search(r"[^\W_]", value)) and not has_prose


def sole_number(sentence: str) -> str | None:
    """The quantity in `She has 18 apples`, if no other word bears on it."""
    numbers = list(_NUMBER.finditer(sentence))
    if len(numbers) != 1 or QUALIFIER.search(sentence):
        return None
    lead, quantity = sentence[: numbers[0].start()], sentence[numbers[0].start() :]
    if re.search(r"(?i)\b(?:I|we|let|first|step)\b|\b(?:of|to|by|from) \W*$", lead):
        return None
    quantity = quantity.replace("**", "")
    return quantity if is_value(quantity) else None
