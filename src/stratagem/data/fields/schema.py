"""Infer a source's schema: which columns hold the question, the answer and the other fields."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from string import ascii_lowercase

from stratagem.core.errors import StratagemError
from stratagem.data.fields import names
from stratagem.data.fields.cells import unpacked
from stratagem.data.fields.columns import Column, Columns, first_value, folded
from stratagem.data.fields.names import any_named, is_id_column, names_answer
from stratagem.data.options import Options

_SECOND_PARTS = {"instruction": "input", "sent1": "sent2"}

_OPTION_COLUMN = re.compile(r"(option|choice|opt|op|ending|answer)?([a-z]|\d\d?)")
_DISTRACTOR = re.compile(r"(?:incorrectanswers?|wronganswers?|distractors?)\d?")
_IMAGE_COLUMN = re.compile(r"image\d\d?")
_UNNAMED = re.compile(r"column \d+|Unnamed: \d+|__index_level_\d+__")
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED = r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"
SENTENCE = re.compile(
    rf"\S+ \S+ \S|\d\s*[-+*/^\u00d7\u00f7]\s*\d|[?\uff1f\u061f。]|(?:{_UNSPACED}[\d ]*){{10}}"
)


@dataclass(frozen=True)
class Schema:
    """The columns that each field of a `Problem` is read from."""

    question: tuple[tuple[Column, ...], ...]
    """The parts to join into the question, each with its alternative columns."""
    answer: tuple[Column, ...]
    aliases: tuple[Column, ...]
    labels: tuple[Column, ...]
    """Every column that may say which option is right."""
    choices: tuple[Column, ...]
    """Alternative columns that each hold all the options."""
    option_columns: tuple[Column, ...]
    distractors: tuple[Column, ...]
    """Wrong options, to be shuffled with the answer."""
    solution: tuple[Column, ...]
    thought: tuple[Column, ...]
    history: tuple[Column, ...]
    tools: tuple[Column, ...]
    images: tuple[Column, ...]
    id: tuple[Column, ...]
    kind: tuple[Column, ...]
    system: tuple[Column, ...]
    tolerance: tuple[Column, ...]
    decimal_places: tuple[Column, ...]
    rating: tuple[Column, ...] = ()
    """Says whether the row's reply is a good one."""

    def describe(self) -> dict[str, str]:
        used = {
            "question": [part[0] for part in self.question],
            "answer": self.answer[:1] or self.labels[:1],
            "aliases": self.aliases,
            "choices": self.choices or self.option_columns or self.distractors,
            "solution": self.solution,
        }
        roles = ("thought", "rating", "system", "history", "images", "id", "kind")
        used |= {role: getattr(self, role) for role in roles}
        return {role: " + ".join(map(str, columns)) for role, columns in used.items() if columns}

    def find_unused(self, keys: Iterable[str]) -> list[str]:
        fields = [value for role, value in vars(self).items() if role not in ("question", "tools")]
        used = {column.key for part in (*self.question, *fields) for column in part}
        return [key for key in keys if key not in used]


def find_schema(columns: Columns, options: Options) -> Schema:
    def mapped(role: str, found: tuple[Column, ...]) -> tuple[Column, ...]:
        given = getattr(options, role)
        return found if given is None else tuple(columns.required(name, role) for name in given)

    text, label = _find_text_and_label(columns, options)
    question = tuple((c,) for c in mapped("question", ())) or _question_parts(columns, text)
    chat = columns.best_filled(names.CHAT)
    is_bare = not (
        columns.best(f"{names.ANSWER} {names.OPTION_LABEL} {names.SOLUTION}") or options.solution
    )
    is_inferred = options.purpose.needs_gold and options.question is options.answer is None
    if chat and is_bare and is_inferred:
        question = (chat,)  # UltraChat's `prompt` only repeats the first of its `messages`.
    asked = {column for part in question for column in part}
    listed = columns.best(names.CHOICES) if options.choices is None else ()
    choices = mapped("choices", listed or _option_columns(columns))
    is_one_column = bool(listed) or len(choices) == 1
    answer = columns.best_filled(names.ANSWER if choices else f"{names.ANSWER} a")
    # A gold may be in the solution. Beside a text to classify, only a reply outranks the label.
    rival = columns.best(names.REPLY if any_named(text, f"text {names.TEXT}") else names.SOLUTION)
    if not (answer or choices or rival) and options.purpose.needs_gold:
        answer = label
    answer = mapped("answer", tuple(column for column in answer if column not in asked))
    labels = (
        (*answer, *columns.named(*names.OPTION_LABEL.split())) if options.answer is None else answer
    )
    distractors = () if options.choices is not None else _matching(columns, _DISTRACTOR)
    solution, thought = _find_solution_and_thought(columns, asked, options)
    history = columns.best("history chat_history conversation_history")
    # Geometry3K's `system` is its annotator's operating system.
    is_geometry3k = columns.named("annotat_text")
    system = () if is_geometry3k else columns.named("system_prompt", "system_message", "system")
    # `error` and `precision` mean a tolerance only in sets that also type their answers.
    typed = bool(columns.named("answer_type"))
    return Schema(
        question=question,
        answer=answer or (labels[:1] if choices else ()),
        aliases=columns.named(*names.ALIASES.split()) if options.answer != () else (),
        labels=labels,
        choices=choices if is_one_column else (),
        option_columns=() if is_one_column else choices,
        distractors=() if choices else distractors,
        solution=mapped("solution", solution),
        thought=mapped("thought", tuple(c for c in thought if c not in {*answer, *asked})),
        history=mapped("history", history if _holds_lists(history, columns) else ()),
        tools=columns.named("tools", "functions"),
        images=mapped("images", columns.best(names.IMAGES) or _matching(columns, _IMAGE_COLUMN)),
        id=mapped("id", columns.best(names.ID)[:1]),
        kind=mapped("kind", columns.named("kind")[:1]),
        system=mapped("system", system),
        tolerance=columns.best("tolerance error" if typed else "tolerance"),
        decimal_places=columns.named("precision") if typed else (),
    )


def _find_solution_and_thought(
    columns: Columns, asked: set[Column], options: Options
) -> tuple[tuple[Column, ...], tuple[Column, ...]]:
    """Reasoning is a thought beside a reply or a chat, and the solution if it stands alone."""
    chat, solution = columns.best_filled(names.CHAT), columns.best_filled(names.SOLUTION)[:1]
    if asked & set(chat) and any_named(solution, names.RATIONALE):
        solution = ()
    solution = columns.named(*options.solution or ()) or solution or tuple(set(chat[:1]) - asked)
    is_reply = not solution or any_named(solution, f"{names.REPLY} {names.CHAT}")
    thought = columns.best_filled(names.RATIONALE if is_reply else names.THOUGHT)[:1]
    return solution, tuple(column for column in thought if column not in solution)


def _holds_lists(found: tuple[Column, ...], columns: Columns) -> bool:
    """A patient's `history` is a text, and no chat."""
    cells = (first_value(found, row) for row in columns.rows) if found else ()
    return any(isinstance(unpacked(cell), list | tuple) for cell in cells)


def option_label(column: Column) -> str:
    """The label that a column's name gives its option: 'b' for option_b, '0' for ending0."""
    found = _OPTION_COLUMN.fullmatch(folded(column))
    return found[2] if found else folded(column)


def _find_text_and_label(
    columns: Columns, options: Options
) -> tuple[tuple[Column, ...], tuple[Column, ...]]:
    """The text and label columns of a classification table, by name or, of two, by content."""
    text = columns.named(*options.question or ()) or columns.best(f"{names.QUESTION} {names.TEXT}")
    label = columns.named(*options.answer or ()) or columns.best_filled(
        f"{names.ANSWER} {names.CLASS}"
    )
    # Beside a `question` or a chat, a `category` is more likely its subject than its answer.
    if any_named(text, f"{names.ASKING} {names.CHAT}"):
        return text, () if any_named(label, names.METADATA) else label
    pair = [Column(key) for key in columns.keys if not is_id_column(key, options)]
    pair = [column for column in pair if not _UNNAMED.fullmatch(column.key)]
    for first, second in (pair, pair[::-1]) if len(pair) == 2 else ():
        is_unknown = not (text or names_answer([first], options) or SENTENCE.search(first.key))
        is_text = first in text or (is_unknown and _holds_texts(columns.texts(first)))
        if is_text and (second in label or (not label and _holds_labels(second, columns))):
            return (first,), (second,)
    return text, label


def _holds_texts(cells: list[str]) -> bool:
    return sum(bool(SENTENCE.search(cell[:1000])) for cell in set(cells)) * 2 > len(cells)


def _holds_labels(column: Column, columns: Columns) -> bool:
    """Whether a few short values recur. If the name is one of them, the table has no header."""
    cells = columns.texts(column)
    labels = set(cells)
    is_named = column.key not in labels and not any_named([column], names.METADATA)
    return is_named and 1 < len(labels) <= len(cells) / 2 and max(map(len, labels)) <= 80


def _question_parts(
    columns: Columns, question: tuple[Column, ...]
) -> tuple[tuple[Column, ...], ...]:
    if not question:
        raise StratagemError(
            f"{columns.source}: no column holds the question. {columns.listed()} Name it "
            "`question`, or map it by adding ::question=COLUMN,answer=COLUMN to the source "
            "(in a spreadsheet without a header, by number from 1)."
        )
    second = _SECOND_PARTS.get(folded(question[0]))
    context = tuple(column for column in columns.best(names.CONTEXT) if column not in question)
    parts = (context, question, columns.named(second) if second else ())
    return tuple(filter(None, parts))


def _matching(columns: Columns, pattern: re.Pattern[str]) -> tuple[Column, ...]:
    keys = [key for key in columns.keys if pattern.fullmatch(folded(key))]
    return tuple(Column(key) for key in sorted(keys, key=lambda key: (len(key), folded(key))))


def _option_columns(columns: Columns) -> tuple[Column, ...]:
    """Find consecutive option columns, such as A, B, C or option1, option2 or opa, opb."""
    families: dict[str, dict[str, Column]] = {}
    for key in columns.keys:
        if found := _OPTION_COLUMN.fullmatch(folded(key)):
            families.setdefault(found[1] or "", {})[found[2]] = Column(key)
    for prefix, family in families.items():
        numbers = map(str, range(0 if "0" in family else 1, 27))
        run: list[Column] = []
        for label in ascii_lowercase if "a" in family else numbers if prefix else ():
            if label not in family:
                break
            run.append(family[label])
        # Plain `a` and `b` are more often a problem's operands than its options.
        if len(run) > 2 or (len(run) == 2 and (prefix or run[0].key.isupper())):
            return tuple(run)
    return ()
