"""Instructions on how to give the answer that a prompt already holds."""

import re

from stratagem.core.problem import AnswerStyle

# A box or a tag alone proves nothing: MATH uses `\boxed{}` for blanks to fill in.
_ASKS = r"\b(?:answers?|results?|response|output|reply|letter|choice|option)\b"
_NEARBY = r"[^.?!]{0,120}?"
_BOX = r"(?:\\boxed|\\fbox|\bboxed ?\{)"
_TELLS = r"(?:form|format|follows|after|with|write|writing|as|line|prefix|by|using)\b"
_LABEL = r"""[\s:,]*["'“‘`*]*(?:(?:the )?final )?answer\**\s?:"""  # noqa: RUF001

# The words in the first place are a quick test that spares most prompts the pattern.
_STYLES: tuple[tuple[AnswerStyle, str, re.Pattern[str]], ...] = (
    ("tag", "<answer>", re.compile(r"<answer>")),
    (
        "boxed",
        "box",
        re.compile(
            rf"(?:{_ASKS}|答案){_NEARBY}{_BOX}|{_BOX}{_NEARBY}\b(?:your|final) answer"
            r"|\bbox (?:your|the) (?:final )?answer|\b(?:your|final) answer in(?:side)? a box"
        ),
    ),
    ("hashes", "####", re.compile(rf"{_ASKS}{_NEARBY}####|####{_NEARBY}{_ASKS}")),
    ("answer_line", "answer", re.compile(rf"\b{_TELLS}{_LABEL}")),
)
_STOCK_PHRASES = re.compile(
    r"solve the following (?:math )?problem(?: step by step)?[.:]"
    r"|let'?s think step by step\.?"
    r"|please reason step by step\.?"
)
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[.?!]\$)\s+|\n")


def answer_style(question: str, system: str | None = None) -> AnswerStyle | None:
    """The format that the prompt asks for, if it asks for one."""
    return _style(f"{system}.\n{question}".lower() if system else question.lower())


def without_instructions(question: str) -> str:
    """The bare problem in lower case, to recognise it under another data set's wrapping."""
    text = _STOCK_PHRASES.sub("\n", question.lower())
    if not _style(text):
        return text
    return " ".join(part for part in _SENTENCE_END.split(text) if not _style(part)) or text


def _style(text: str) -> AnswerStyle | None:
    for style, hint, pattern in _STYLES:
        if hint in text and pattern.search(text):
            return style
    return None
