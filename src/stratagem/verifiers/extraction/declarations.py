"""Finding the places where a response states an answer."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from stratagem.verifiers.extraction.thoughts import may_have_marks
from stratagem.verifiers.maths.brackets import closing_positions
from stratagem.verifiers.maths.notation import LONGEST_ANSWER

_BOX = re.compile(
    r"\\(?:boxed|fbox|framebox)(?![a-zA-Z]) {0,3}"
    r"(?:(?P<brace>\{)|(?P<unbraced>-?\d+(?:\.\d+)?|[A-Za-z])(?=\.?\$))?"
)
# What makes a box part of a larger value: `-\boxed{42}\pi` is not 42.
_BEFORE = re.compile(r"(?:[=$]|\\[(\[]|\bis) ?(?P<lead>-|-?\d+(?=\Z)) ?\Z|\A(?P<sign>-)\Z")
_ARGUMENT = re.compile(r"\\(?:sqrt|d?frac(?:\{[^{}]*\})?)\{\Z")
_ARGUMENT_END = re.compile(r"\}(?:\{[^{}]{0,40}\})?")
_FACTOR = re.compile(
    r"(?:\\[,;! ]| ){0,3}+(?:\$?(?:\\pi(?![a-z])|π)|!(?=\$|\\[)\]])|"
    r"\\sqrt|√|\\d?frac|\\times|\\cdot(?!s)|\\div"
    r"|\^(?!\{?\\(?:circ|text|mathrm)|\{?(?:st|nd|rd|th))|/ ?\d"
    r"|(?:[-+] ?[\d\\]|(?:[a-z]|[-+] ?[a-z])\b(?=[^ ]*(?:\$|\\[)\]]))))"
    r"(?:\\[a-zA-Z]+|[-+^/{}\d ]|\.\d|[a-z]\b){0,40}+(?! ?=)"
)
_TAG_NAME = r"(?:final[_ ]?)?answer"
_OPENS = rf"<{_TAG_NAME}>|(?-i:\[ANSWER\])|<\|begin_of_box\|>"
_CLOSES = rf"</{_TAG_NAME}>|(?-i:\[/ANSWER\])|<\|end_of_box\|>"
_TAG = re.compile(
    rf"(?is)(?:{_OPENS})(?P<text>(?:(?!{_OPENS}|{_CLOSES}).)*+)(?P<closed>{_CLOSES})?"
)
_FIELD = re.compile(
    rf"""(?im)(?:[{{,]\s{{0,20}}|^)(["'])(?:(?:correct_)?{_TAG_NAME}|choice)\1 ?:\s{{0,20}}"""
    r"""(?:(?P<text>"(?:[^"\\\n]|\\.){0,1000}+"|'[^'\n]{0,1000}+'|\[[^\[\]]{0,1000}+\]"""
    r"""|[-+.\w]{1,1000}+)(?=\s{0,20}[,}]|(?<=")\s{0,20}\Z))?"""
)
_KEY_END = re.compile(r""":(?:(?<=["']:)|(?<=["'] :))""")
# The word for "answer" in other languages, and the verb that may stand for a colon after it.
_ANSWER_WORDS = {
    "(?:end)?antwort": "ist|lautet",
    "réponse(?: finale| correcte)?": "est",
    "respuesta(?: final| correcta)?": "es",
    "resposta(?: final| corr?eta)?": "é",
    "risposta(?: finale| corretta)?": "è",
    "antwoord": "is",
    "svar(?:et)?": "är|er",
    "odpowiedź": "to",
    "odpověď": "je",
    "răspuns(?:ul)?": "este",
    "vastaus": "on",
    "ответ|відповідь": "\u2014",
    "απάντηση": "είναι",
    "cevap|yan\u0131t": "şudur",
    "jawaban(?:nya)?(?: akhir)?": "adalah",
    "đáp án(?: đúng)?|câu trả lời": "là",
    "jibu": "ni",
    "उत्तर": "है",
    "উত্তর": "হল",
    "الإجابة|الجواب": "هي|هو",
    "پاسخ": "برابر",
    "ה?תשובה": "היא",
}
_FOREIGN_MARKER = "|".join(
    rf"(?:{word})[*_]{{0,3}}(?: ?:| (?:{verb})(?!\w) ?:?)" for word, verb in _ANSWER_WORDS.items()
)
_MARKER = re.compile(
    r"(?im)(?<!#)####(?!#| *\**(?:\d{1,2}[.)]|step|case|part) \S)"  # But not a Markdown heading.
    r"|\b_{0,3}(?:(?:final_)?answers?(?: to (?:the|this|your) \w{1,12})?"
    r"|(?:correct|best|right|closest) (?:option|choice))"
    r"[*_]{0,3}(?:,? (?:then|therefore),?)?"
    r"(?: ?[:=\uff1a]| (?:is|are|equals|(?:would|will|should|must) be)\b[*_]{0,3} ?:?)"
    r"|\bfinal answer[*_ ]{0,3}\r?$|^[#* ]{1,8}answer[*_ ]{0,3}\r?$"
    rf"|\b(?:{_FOREIGN_MARKER})"
    r"|(?:答案|答え|正解|解答(?=は)|정답|\b답|คำตอบ)\*{0,3}"
    r"(?:[是为為は은:\uff1a]+、?|คือ| :)|\b答[:\uff1a]"
)
_ENDORSEMENT = re.compile(
    r"(?:(?i:option|choice) \(?|\()([A-Z])\)?\** is (?:the )?(?:correct|right|best)\b(?! if)"
    r"|\bI (?:choose|pick|select) (?:option )?\(?([A-Z])\)?(?=\.|$)"
)

# An empty box after "in" only repeats the instruction.
_MENTION = re.compile(r"(?i)\b(?:in|into|within|inside|using|with|use)(?: an?| the)?[ $`\\(]*$")
_PLACEHOLDER = re.compile(r"(?i)[\s.?]*+|(?:\\text)?\W*+(?:your |final |the )*answer(?: here)?\W*")
_SUPPOSITION = re.compile(
    r"(?i)(?:(?:\b(?:if|whether|suppose|assume|assuming|unless|not sure|doubt)|(?:n't|not) think"
    r"|\b(?:check|verify|test)(?:ing)?)"
    r"(?: that)?(?: (?:the|my|our|your)(?: final| correct)?)?|wrong|incorrect|previous|same"
    r"|falsche|mauvaise|неправильный|(?:wenn|falls|ob) die|si la|se (?:a|la)|если) $"
)
_DISPLAY_ENDS = {"$$": "$$", r"\[": r"\]"}


class Declaration(NamedTuple):
    start: int
    end: int
    text: str
    """Empty where an answer was begun and left blank or unfinished."""


def boxes(response: str, with_factors: bool = True) -> list[Declaration]:
    """What each box holds; `with_factors`, the value that it is part of, as in `-\\boxed{4}`."""
    found: list[Declaration] = []
    closing = closing_positions(response)
    for box in _BOX.finditer(response):
        start, end = box.span()
        if found and start < found[-1].end:
            continue
        if box["unbraced"]:
            found.append(Declaration(start, end, box["unbraced"]))
        elif box["brace"] and end - 1 in closing:
            last = closing[end - 1]
            inside = _unless_mentioned(response, start, last + 1, response[end:last])
            found += [_with_factors(response, box) if with_factors else box for box in inside]
        elif box["brace"] or not re.match(r" ?[a-z]{2}|[.,`'\")]", response[end : end + 3]):
            found += _unless_mentioned(response, start, end, "")
    return found


def tags(response: str) -> list[Declaration]:
    if not may_have_marks(response):
        return []
    return [
        declaration
        for tag in _TAG.finditer(response)
        for declaration in _unless_mentioned(response, *tag.span(), tag["closed"] and tag["text"])
    ]


def fields(response: str) -> list[Declaration]:
    """The `answer` of each JSON object or Python dictionary."""
    found: list[Declaration] = []
    if not _KEY_END.search(response):
        return found
    for field in _FIELD.finditer(response):
        text = field["text"] or ""
        if text.startswith(("'", '"')):
            text = re.sub(r'\\([\\"/])', r"\1", text[1:-1])
            text = re.sub(r"\\u(?!d[89a-f])([\da-f]{4})", lambda code: chr(int(code[1], 16)), text)
        found += _unless_mentioned(
            response, *field.span(), "" if text in ("null", "None") else text
        )
    return found


def marked_lines(response: str, start: int) -> Iterator[Declaration]:
    """The line after each `The answer is`, `Answer:` or `####`, from the last to the first."""
    for marker in reversed(list(_MARKER.finditer(response, start))):
        if _SUPPOSITION.search(text_before(response, marker.start())):
            continue
        window = response[marker.end() : marker.end() + LONGEST_ANSWER]
        rest = re.sub(r"^(?:[*_]{1,3}(?=\s))?[\s:]*", "", window)
        display_end = _DISPLAY_ENDS.get(rest[:2])
        if display_end and display_end in rest[2:]:
            line = rest[: rest.index(display_end, 2) + 2]
        else:
            line = re.split(r"[\r\n]|</|<[|\uff5c]|<[\w:]{3,30}>\s*$", rest, maxsplit=1)[0]
        yield Declaration(marker.start(), marker.end() + len(window) - len(rest) + len(line), line)


def endorsed_options(response: str) -> Declaration | None:
    """Find statements such as `Option B is correct`. Several letters are joined with `or`."""
    found = [
        endorsement
        for endorsement in _ENDORSEMENT.finditer(response)
        if not _SUPPOSITION.search(text_before(response, endorsement.start()))
    ]
    letters = dict.fromkeys(endorsement[1] or endorsement[2] for endorsement in found)
    return Declaration(*found[-1].span(), " or ".join(letters)) if found else None


def text_before(response: str, position: int) -> str:
    """The few words before `position`. The limit keeps the whole search linear."""
    return response[max(0, position - 60) : position]


def _with_factors(response: str, box: Declaration) -> Declaration:
    if not box.text:
        return box
    before = text_before(response, box.start)
    if (outer := _ARGUMENT.search(before)) and (rest := _ARGUMENT_END.match(response, box.end)):
        return Declaration(box.start, rest.end(), outer[0] + box.text + rest[0])
    found = _BEFORE.search(before)
    lead = found["lead"] or found["sign"] if found else ""
    factor = _FACTOR.match(response, box.end, box.end + 200)
    if not lead and not factor:
        return box
    is_simple = re.fullmatch(r"[\w.]+", box.text) and lead in ("", "-")
    text = lead + (box.text if is_simple else f"({box.text})")
    if not factor:
        return box._replace(text=text)
    return Declaration(box.start, factor.end(), text + factor[0].rstrip())


def _unless_mentioned(response: str, start: int, end: int, text: str | None) -> list[Declaration]:
    if text and not _PLACEHOLDER.fullmatch(text):
        return [Declaration(start, end, text.strip())]
    return [] if _MENTION.search(text_before(response, start)) else [Declaration(start, end, "")]
