"""Extract the gold answer from an answer cell or from the end of a worked solution."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from stratagem.core.problem import AnswerType
from stratagem.data.fields.cells import text_of, unpacked
from stratagem.data.fields.numbers import delocalised, plain_number
from stratagem.data.rows import excerpt
from stratagem.verifiers.extraction.declarations import boxes
from stratagem.verifiers.json_values import has_json_object

_GOLD_KEYS = ("ground_truth", "target", "final_answer", "answer", "value", "text")
_MISSING = frozenset(
    {"nan", "NaN", "n/a", "N/A", "#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
)
_PLACEHOLDER = re.compile(
    r"(?:\\text\{)?[(\[<]?(?:proof|prove[dn]?|notfound|tbd|todo|n\.a|no[ _]answer|证明|略"
    r"|(?:answer )?not[ _](?:available|provided)|see (?:the )?(?:solution|proof|explanation))"
    r"[)\]>}]?\.?",
    re.IGNORECASE,
)
_ALIAS_KEYS = ("aliases", "alternatives", "accepted_answers")
# What TriviaQA, SQuAD, verl and others keep beside a gold.
_LAYOUT_KEYS = {*_ALIAS_KEYS, "answer_start", "ground_truth", "final_answer"}
_NOTE_KEYS = {"question", "solution", "explanation", "rationale", "reasoning"}
_ANSWER_LINE = re.compile(r"(?:the )?(?:final )?answer(?: is)?:(.+)", re.IGNORECASE)
_DOLLAR = re.compile(r"(?<!\\)\$")
_FORMULA = r"\$\$?((?:[^$\\]|\\.)++)\$\$?"
_FORMULAS = re.compile(rf"{_FORMULA}(?:\s*,\s*{_FORMULA})*+\.?", re.DOTALL)
_UNIT_IN_BRACKETS = re.compile(
    r"(-?\(?\d[\d.,/:]*\)?) \((?:[A-Za-z][A-Za-z .'/-]*[A-Za-z.]\d?|\$)\)"
)
_FLATTENED = re.compile(r"""\[\s*['"{]|\[-?[\d.]+\]$|\[\]$|\{\s*['"]""")
_WORD = re.compile(r"(?<![\\\w])[^\W\d]{2,}")


def gold_text(value: Any) -> str:
    """The text of an answer cell. An object, or a list of objects, is written as JSON."""
    value = unwrapped(value)
    if _has_objects(value):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, list | tuple):
        return ", ".join(filter(None, map(_item_text, value)))
    return text_of(value)


def unwrapped(cell: Any) -> Any:
    """The value or list that a known layout wraps. Any other structure is returned whole."""
    if not isinstance(value := _parsed(cell), Mapping):
        return value
    key = next((key for key in _GOLD_KEYS if key in value), None)
    # `value` and `text` are also the keys of many a JSON answer.
    is_plain = key in ("value", "text") and (isinstance(cell, str) or len(value) > 1)
    is_alone = not is_plain and value.keys() - _NOTE_KEYS == {key}
    is_wrapped = is_alone or value.keys() & _LAYOUT_KEYS or is_goal(value)
    return unwrapped(value[key]) if key and is_wrapped else value


def _has_objects(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(_has_objects(unwrapped(item)) for item in value)
    return isinstance(value, Mapping) and bool(value)


def aliases_in(value: Any) -> list[Any]:
    """The other right answers that a struct lists beside its gold."""
    if not isinstance(value := _parsed(value), Mapping):
        return []
    own = [alias for key in _ALIAS_KEYS for alias in as_list(value.get(key))]
    return own + [alias for key in _GOLD_KEYS for alias in aliases_in(value.get(key))]


def as_list(value: Any) -> list[Any]:
    value = unpacked(value)
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def list_type(parts: Sequence[Any]) -> AnswerType | None:
    """A stored list keeps its order. Formulas, such as roots, and option letters have none."""
    if _has_objects(parts):
        return "json"
    texts = [part for part in parts if isinstance(part, str)]
    are_options = all(re.fullmatch("[A-K]", text) for text in texts) and texts == sorted(set(texts))
    if any(re.search(r"[$\\=^]", text) for text in texts) or (texts and are_options):
        return None
    return "list"


def is_goal(value: Any) -> bool:
    """Whether a struct holds no answer, but a number to be reached or a program's test cases."""
    if not isinstance(value := _parsed(value), Mapping):
        return False
    others = (cell for key, cell in value.items() if key not in (*_ALIAS_KEYS, "target"))
    has_data = any(isinstance(cell, list | tuple | Mapping) and cell for cell in others)
    is_puzzle = has_data and re.fullmatch(r"-?[\d.]+", str(value.get("target")))
    has_tests = value.keys() >= {"inputs", "outputs"}
    return bool(is_puzzle or has_tests) or is_goal(value.get("ground_truth"))


def structured(value: Any) -> ValueError:
    return ValueError(
        f"expected text but found the structure {excerpt(value)}. Name a verifier that reads it, "
        "as in ::verifier=module:name, or the key that holds the answer: ::answer=COLUMN.KEY."
    )


def is_placeholder(gold: str) -> bool:
    """Whether a gold only says that there is none."""
    return bool(_PLACEHOLDER.fullmatch(gold))


def _parsed(value: Any) -> Any:
    return unpacked(value) if isinstance(value, str) and _FLATTENED.match(value) else value


def _item_text(item: Any) -> str:
    text = _without_dollars(gold_text(item))
    return f"[{text}]" if isinstance(item, list | tuple) and len(item) > 1 else text


def bare_gold(text: str) -> str | None:
    """Strip dollar signs, a bracketed unit and number padding. None if the answer is missing."""
    text = _without_dollars(text)
    if found := _UNIT_IN_BRACKETS.fullmatch(text):
        text = found[1]
    return plain_number(text) if text and text not in _MISSING else None


def marked_gold(solution: str) -> str | None:
    """Extract the answer marked by ####, a box, <answer> or "Answer:". None if there is no mark."""
    if has_json_object(solution):
        return None
    last_line = solution.rpartition("\n")[2]
    if "####" in last_line:
        after = last_line.rpartition("####")[2].strip()
        return _last_box(after) or delocalised(after, "point")
    if (boxed := _last_box(solution)) is not None:
        return boxed
    if solution.endswith("</answer>") and "<answer>" in solution:
        return solution.removesuffix("</answer>").rpartition("<answer>")[2].strip()
    if (found := _ANSWER_LINE.fullmatch(last_line)) and is_terse(found[1]):
        return found[1].strip().removesuffix(".")
    return None


def is_terse(text: str) -> bool:
    """Whether the text is a bare answer, rather than a sentence or a derivation."""
    is_derivation = "\n" in text or "=" in text[3:]  # x = 5 is still an answer.
    return len(text) <= 80 and not is_derivation and len(_WORD.findall(text)) <= 2


def shows_working(text: str) -> bool:
    """Whether a text with a marked answer also has reasoning before the mark."""
    return not text.lstrip("$").startswith(("\\boxed", "####", "<answer>", "Answer:"))


def _last_box(text: str) -> str | None:
    contents: list[str] = []
    end = 0
    for box in boxes(text, with_factors=False):
        # Boxes with only a comma between them are the parts of one answer.
        if _DOLLAR.sub("", text[end : box.start]).strip() != ",":
            contents.clear()
        contents.append(_DOLLAR.sub("", box.text).strip())
        end = box.end
    return ", ".join(contents) if contents else None


def _without_dollars(text: str) -> str:
    if not (text.startswith("$") and _FORMULAS.fullmatch(text)):
        return text
    return ", ".join(formula.strip() for formula in re.findall(_FORMULA, text, re.DOTALL))
