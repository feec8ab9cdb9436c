"""Convert rows that have the same columns into `Problem`s."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from stratagem.core.errors import StratagemError
from stratagem.core.files import TOO_DEEP
from stratagem.core.problem import Problem
from stratagem.core.tools import Toolbox, read_schemas
from stratagem.data.fields.answers import AnswerReader
from stratagem.data.fields.cells import text_of
from stratagem.data.fields.choices import Choices, read_choices, shuffled_choices
from stratagem.data.fields.columns import Columns, first_value
from stratagem.data.fields.golds import as_list, gold_text
from stratagem.data.fields.images import is_missing
from stratagem.data.fields.instructions import answer_style
from stratagem.data.fields.labels import letter_for, option_letters
from stratagem.data.fields.prompts import read_exchange
from stratagem.data.fields.ratings import add_rating, is_rejected
from stratagem.data.fields.schema import Schema, find_schema
from stratagem.data.fields.unused import warn_of_unused
from stratagem.data.options import Options
from stratagem.data.rows import Row, warn_about


def to_problems(
    rows: Sequence[Row], fallback_ids: Sequence[str], options: Options, seed: int
) -> tuple[list[Problem], Schema]:
    """Return a problem for every row, and the schema that they were read with."""
    columns = Columns(rows)
    schema = add_rating(find_schema(columns, options), columns, options)
    answers = AnswerReader(rows, schema, options)
    answers.refuse_bare_targets()
    problems: list[Problem] = []
    to_label: dict[int, tuple[Row, Choices]] = {}
    for row, fallback_id in zip(rows, fallback_ids, strict=True):
        try:
            problem, unlabelled = _problem(row, fallback_id, schema, answers, seed)
        except ValueError as error:
            raise row.error(error) from None
        except RecursionError:
            raise row.error(TOO_DEEP) from None
        if unlabelled:
            to_label[len(problems)] = (row, unlabelled)
        problems.append(problem)

    letters = option_letters(schema.labels, list(to_label.values()), options.label_base)
    for index, letter in zip(to_label, letters, strict=True):
        problems[index] = replace(problems[index], answer=letter)

    if (
        options.purpose.needs_gold
        and options.answer is None
        and not (schema.answer or schema.rating)
        and not any(p.solution or p.solution_turns for p in problems)
    ):
        raise StratagemError(
            f"{columns.source}: no column holds the answer. {columns.listed()} Name it `answer`, "
            "map it by adding ::answer=COLUMN to the source, or add ::answer=none if there is none."
        )
    answers.warn_if_ambiguous()
    warn_about(
        [row for row in rows if is_rejected(row, schema)],
        "the reply is rated as bad, so it is no solution. If the rating is the answer to the "
        "question, name its column with ::answer=COLUMN.",
    )
    warn_of_unused(schema, columns, options)
    with_images = ((row, p.images) for row, p in zip(rows, problems, strict=True) if p.images)
    warn_about(
        [row for row, images in with_images if any(map(is_missing, images))],
        "an image is not a file here. Give its path from the data file's folder.",
    )
    return problems, schema


def _problem(
    row: Row, fallback_id: str, schema: Schema, answers: AnswerReader, seed: int
) -> tuple[Problem, Choices | None]:
    """Convert one row. Also return its options if the answer letter is still to be resolved."""
    chat, prefill = read_exchange(row, schema)
    solution = "" if is_rejected(row, schema) else chat.assistant
    choices = read_choices(row, schema)
    texts, unlabelled = choices.texts, None
    if texts and schema.labels:
        gold, unlabelled = None, choices
    else:
        gold, solution = answers.read(row, solution, chat.thought)
    if gold and texts:
        gold = letter_for(gold, choices)
    elif gold and schema.distractors:
        # The cell as written: tidying only the right option would give it away.
        right = gold_text(first_value(schema.answer, row)) or gold
        texts, gold = shuffled_choices(right, schema.distractors, row, seed)
    is_free = gold is not None and not texts
    given_id = "/".join([text_of(column.read(row)) for column in schema.id])
    problem = Problem(
        id=given_id or fallback_id,
        question=chat.user,
        answer=gold,
        choices=texts,
        solution=solution or None,
        thought=(solution and chat.thought) or None,
        images=chat.images,
        system=chat.system or None,
        history=chat.history,
        untaught_turns=chat.untaught,
        prefill=prefill,
        tools=_read_tools(row, schema) if schema.tools else None,
        solution_turns=() if is_rejected(row, schema) else chat.calls,
        aliases=answers.aliases(row, gold) if is_free else (),
        answer_type=answers.list_type(row) if is_free else None,
        verifier="countdown" if is_free and answers.is_puzzle(row) else None,
        answer_style=answer_style(chat.user, chat.system),
        tolerance=answers.tolerance(row),
        kind=_kind(row, schema),
        place=row.place,
        columns=row.cells,
    )
    return problem, unlabelled


def _read_tools(row: Row, schema: Schema) -> Toolbox | None:
    """A column of other things, such as a workshop's tools, describes none."""
    listed = [each for each in as_list(first_value(schema.tools, row)) if isinstance(each, Mapping)]
    return Toolbox(read_schemas(listed)) if listed else None


def _kind(row: Row, schema: Schema) -> str | None:
    cells = (column.read(row) for column in schema.kind)
    names = (str(cell).strip().casefold() for cell in cells if isinstance(cell, str | int))
    return "/".join(filter(None, names)) or None
