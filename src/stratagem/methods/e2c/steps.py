"""The numbered steps of a plan or an execution, and how far the two agree."""

import re
from collections.abc import Iterable

# "1.", "2)", "**Step 3:**" and "### 4." begin a step. "3.14" and "3:45" do not.
_NUMBERED = re.compile(
    r"[\s#>*_-]*(?:step\s*\d{1,2}[*_]*\s*[.):\u2013\u2014-]?|\(?\d{1,2}[*_]*[.):])(?!\d)(.*)",
    re.IGNORECASE,
)
_BULLET = re.compile(r"\s*[-*\u2022]\s+")
_HEADING_END = re.compile(r":|\.(?:\s|$)|\*\*|\s[\u2013\u2014-]\s")
_CALCULATION = re.compile(r"\\boxed|=\s*[-$\\(]*\d")
_WORKING = re.compile(r"(?::|\.\s)[^:]*=.*|(?<=\w)\s[-(\d](?:(?!\.\s)[^=:a-z])*=.*")
_RESULT = re.compile(r"=\s*(-\d+|\d\d+)")
_WHOLE_NUMBER = re.compile(r"(?<![\w.])-?\d+(?!\.?\d)")
_LATEX_COMMAND = re.compile(r"\\(?:text\w*|math\w+|emph)")


def parse_steps(text: str) -> list[str]:
    """The title of each numbered line."""
    lines = (_NUMBERED.fullmatch(line) for line in text.splitlines())
    titles = (found[1].strip(" \t*_") for found in lines if found)
    return [title for title in titles if re.search(r"[^\W\d_]", title)]


def has_calculation(text: str) -> bool:
    return bool(_CALCULATION.search(text))


def without_working(titles: Iterable[str], question: str, solution: str) -> list[str]:
    """Take calculations and their results out of a plan. "Add 5 to 12: 12 + 5 = 17" is a good step
    with its working attached, and becomes "Add 5 to the result." if the solution found the 12."""
    results = set(_RESULT.findall(solution)) - set(_WHOLE_NUMBER.findall(question))

    def strip(title: str) -> str:
        step = _WORKING.sub(".", title)
        step = step if " " in step else title
        return _WHOLE_NUMBER.sub(lambda n: "the result" if n[0] in results else n[0], step)

    return list(map(strip, titles))


def numbered(titles: Iterable[str]) -> str:
    return "\n".join(f"{number}. {title}" for number, title in enumerate(titles, 1))


def as_plan(text: str) -> str:
    """Number a user's bullets or plain lines, as the model was trained on numbered plans."""
    if parse_steps(text):
        return text.strip()
    return numbered(_BULLET.sub("", line, 1).strip() for line in text.splitlines() if line.strip())


def normalize_title(text: str) -> str:
    """`text` without case, markup and punctuation."""
    return " ".join(
        re.findall(r"[^\W_]+|[+=/^<>]|(?<= )[-*](?= )", _LATEX_COMMAND.sub("", text).casefold())
    )


def overlap(plan: str, execution: str) -> float:
    """Plan adherence: step titles matched one to one, over the larger number of steps. An
    execution's title may run on into its work, after a colon, a full stop or the end of bold."""
    wanted, lines = [normalize_title(title) for title in parse_steps(plan)], parse_steps(execution)
    most = max(len(wanted), len(lines))
    unmatched = []
    for line in lines:
        if normalize_title(line) in wanted:
            wanted.remove(normalize_title(line))
        else:
            unmatched.append(line)
    matched = len(lines) - len(unmatched)
    for line in unmatched:
        headings = [normalize_title(line[: end.start()]) for end in _HEADING_END.finditer(line)]
        if heading := next((each for each in reversed(headings) if each in wanted), None):
            wanted.remove(heading)
            matched += 1
    return matched / most if most else 0.0
