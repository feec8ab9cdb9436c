"""Infer a source's schema: which columns hold the question, the answer and the other fields."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from string import ascii_lowercase

from stratagem.core.errors import StratagemError
from stratagem.data.fields.columns import Column, Columns, folded
from stratagem.data.options import Options

# Best first. Names joined by = rank equally: if several are present, they have to agree.
_QUESTION = """question.stem question=problem=question_text=problem_text=problem_statement
    sent1 instruction prompt messages conversations conversation query input
    questions problems exercise task q text"""
# Texts to classify. These names are too common to mean a question without a label beside them.
_TEXT = """sentence=message=utterance=review=ticket=tweet=comment=email=sms=complaint=feedback=post
    review_text=comment_text=tweet_text=ticket_text=message_text=input_text=customer_message
    document=article=abstract=content=body=description=request headline=title"""
_CLASS = """labels=class=intent=sentiment=queue=emotion=polarity=classification=class_name
    category=topic=tag=department=team=genre"""
_ANSWER = """final_answer reward_model.ground_truth
    answer=ground_truth=gold=gold_answer=correct_answer=expected_answer=reference_answer=target
    answers ans answer_text gt gt_answer expected expected_output answer_key result
    label_text=label_name label"""
_ALIASES = """answer_aliases aliases accepted_answers acceptable_answers alternative_answers
    alternate_answers"""
_OPTION_LABEL = """answer_idx answer_key answer_letter answer_label correct_option correct_choice
    answer_index correct_index gold_index correct cop"""
_SOLUTION = """solution worked_solution detailed_solution rationale explanation reasoning reason
    cot_content cot exp output response completion reference"""
_CHOICES = "choices=options=answer_choices=answer_options=question.choices"
_IMAGES = "decoded_image images image image_path image_file img"
_ID = """id unique_id uid uuid question_id problem_id task_id pid qid record_id
    idx realidx sample_index index extra_info.index"""
_CONTEXT = "body context passage"
_ASKING = "question problem prompt instruction exercise task q questions problems"
_METADATA = "category topic tag genre kind split source date url"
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
    images: tuple[Column, ...]
    id: tuple[Column, ...]
    kind: tuple[Column, ...]
    system: tuple[Column, ...]
    tolerance: tuple[Column, ...]
    decimal_places: tuple[Column, ...]

    def describe(self) -> dict[str, str]:
        used = {
            "question": [part[0] for part in self.question],
            "answer": self.answer[:1] or self.labels[:1],
            "aliases": self.aliases,
            "choices": self.choices or self.option_columns or self.distractors,
            "solution": self.solution,
            "images": self.images,
            "id": self.id,
            "kind": self.kind,
        }
        return {role: " + ".join(map(str, columns)) for role, columns in used.items() if columns}


def find_schema(columns: Columns, options: Options) -> Schema:
    def mapped(role: str, found: tuple[Column, ...]) -> tuple[Column, ...]:
        names = getattr(options, role)
        return found if names is None else tuple(columns.required(name, role) for name in names)

    text, label = _find_text_and_label(columns, options)
    question = tuple((c,) for c in mapped("question", ())) or _question_parts(columns, text)
    asked = {column for part in question for column in part}
    listed = columns.best(_CHOICES) if options.choices is None else ()
    choices = mapped("choices", listed or _option_columns(columns))
    is_one_column = bool(listed) or len(choices) == 1
    answer = columns.best_filled(_ANSWER if choices else f"{_ANSWER} a")
    if not (answer or choices or columns.best(_SOLUTION)) and options.purpose.needs_gold:
        answer = label
    answer = mapped("answer", tuple(column for column in answer if column not in asked))
    labels = (*answer, *columns.named(*_OPTION_LABEL.split())) if options.answer is None else answer
    distractors = () if options.choices is not None else _matching(columns, _DISTRACTOR)
    # `error` and `precision` mean a tolerance only in sets that also type their answers.
    typed = bool(columns.named("answer_type"))
    return Schema(
        question=question,
        answer=answer or (labels[:1] if choices else ()),
        aliases=columns.named(*_ALIASES.split()) if options.answer != () else (),
        labels=labels,
        choices=choices if is_one_column else (),
        option_columns=() if is_one_column else choices,
        distractors=() if choices else distractors,
        solution=mapped("solution", columns.best(_SOLUTION)[:1]),
        images=mapped("images", columns.best(_IMAGES) or _matching(columns, _IMAGE_COLUMN)),
        id=mapped("id", columns.best(_ID)[:1]),
        kind=mapped("kind", columns.named("kind")[:1]),
        system=columns.named("system_prompt", "system_message", "system"),
        tolerance=columns.best("tolerance error" if typed else "tolerance"),
        decimal_places=columns.named("precision") if typed else (),
    )


def names_question(names: Collection[object], options: Options) -> bool:
    """Whether any of these column names is one for the question."""
    if options.question:
        return _any_named(names, " ".join(map(_outer, options.question)))
    return _any_named(names, _QUESTION) or (
        _any_named(names, _TEXT) and names_answer(names, options)
    )


def names_answer(names: Iterable[object], options: Options) -> bool:
    usual = f"{_ANSWER} {_OPTION_LABEL} {_SOLUTION} {_CLASS} a"
    return _any_named(names, " ".join(map(_outer, options.answer or ())) or usual)


def is_id_column(name: str, options: Options) -> bool:
    """Whether a column holds an id, and is not mapped to a field of the problem."""
    roles = (options.question, options.answer, options.choices, options.solution, options.images)
    mapped = {folded(column) for columns in roles for column in columns or ()}
    return folded(name) in {folded(each) for each in (*_ID.split(), *(options.id or ()))} - mapped


def option_label(column: Column) -> str:
    """The label that a column's name gives its option: 'b' for option_b, '0' for ending0."""
    found = _OPTION_COLUMN.fullmatch(folded(column))
    return found[2] if found else folded(column)


def _outer(name: str) -> str:
    """Fold a column name, and its part before any dot. A header may hold either."""
    return f"{folded(name)} {folded(name.partition('.')[0])}"


def _any_named(names: Iterable[object], wanted: str) -> bool:
    return not _folded_names(wanted).isdisjoint(folded(name) for name in names if name)


@cache
def _folded_names(ranks: str) -> frozenset[str]:
    return frozenset(" ".join(map(_outer, ranks.replace("=", " ").split())).split())


def _find_text_and_label(
    columns: Columns, options: Options
) -> tuple[tuple[Column, ...], tuple[Column, ...]]:
    """The text and label columns of a classification table, by name or, of two, by content."""
    text = columns.named(*options.question or ()) or columns.best(f"{_QUESTION} {_TEXT}")
    label = columns.named(*options.answer or ()) or columns.best_filled(f"{_ANSWER} {_CLASS}")
    # Beside a `question` or a chat, a `category` is more likely its subject than its answer.
    if _any_named(text, f"{_ASKING} messages conversations conversation"):
        return text, () if _any_named(label, _METADATA) else label
    pair = [Column(key) for key in columns.keys if not is_id_column(key, options)]
    pair = [column for column in pair if not _UNNAMED.fullmatch(column.key)]
    for first, second in (pair, pair[::-1]) if len(pair) == 2 else ():
        is_unknown = not (text or names_answer([first], options))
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
    is_named = column.key not in labels and not _any_named([column], _METADATA)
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
    context = tuple(column for column in columns.best(_CONTEXT) if column not in question)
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
