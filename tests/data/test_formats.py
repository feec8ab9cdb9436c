import datetime
import gzip
import io
import json

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from stratagem.data import load_problems
from stratagem.data.fields.cells import MAX_TEXT_CHARACTERS

CLEAN = 'question,answer\n"A café sells 3, at €2.50 each. Total?",7.5\nWhat is 12 x 1000?,12000\n'
EXPECTED = [("A café sells 3, at €2.50 each. Total?", "7.5"), ("What is 12 x 1000?", "12000")]
ROWS = [{"question": question, "answer": answer} for question, answer in EXPECTED]
SEMICOLONS = "question;answer\nA café sells 3, at €2.50 each. Total?;{}\nWhat is 12 x 1000?;{}\n"


def pairs(source, **options):
    return [(problem.question, problem.answer) for problem in load_problems(source, **options)]


def workbook(sheets, formats=()):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    for cell, number_format in formats:
        sheet[cell].number_format = number_format
    book.save(stream)
    return stream.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n,,\n \n"),
        CLEAN.replace("question,answer", " Question , ANSWER "),
        CLEAN.replace("12000", '"12,000"'),
        CLEAN.replace("What", "\ufeffquestion,answer\nWhat"),
        "Questions\nExported,today\n\n" + CLEAN + "Total,12007.5\n",
        f"```csv\n{CLEAN}```\n",
        CLEAN.partition("\n")[2],
        SEMICOLONS.format("7.5", "12000"),
        SEMICOLONS.format("7,5", "12.000"),
        "sep=;\n" + SEMICOLONS.format("7,5", "12\N{NO-BREAK SPACE}000"),
        SEMICOLONS.format("7.5", "12000").replace(";", "\t"),
        "Sums, by Ann\n" + SEMICOLONS.format("7.5", "12000").replace(";", "|"),
        "Sums\n" + SEMICOLONS.format("7.5", "12000").replace(";", "|").partition("\n")[2],
    ],
    ids=lambda content: "",
)
def test_csv_as_people_save_it_gives_the_same_problems(content, save):
    assert pairs(save("a.csv", content)) == EXPECTED


@pytest.mark.parametrize(
    "document",
    [
        ROWS,
        {"version": 1, "authors": [{"name": "Ann"}], "data": ROWS},
        {"1": ROWS[0], "2": ROWS[1]},
        {key: [row[key] for row in ROWS] for key in ROWS[0]},
        {key: {str(n): row[key] for n, row in enumerate(ROWS)} for key in ROWS[0]},
        {"columns": ["question", "answer"], "data": EXPECTED},
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_json_in_any_usual_shape_gives_the_same_problems(document, indent, save):
    assert pairs(save("a.json", json.dumps(document, indent=indent))) == EXPECTED


def test_a_json_file_of_one_problem_is_not_taken_for_a_wrapper(save):
    choices = [{"label": "A", "text": "x"}, {"label": "B", "text": "y"}]
    path = save("a.json", json.dumps({"question": "Which?", "choices": choices, "answer": "B"}))
    assert pairs(path) == [("Which?", "B")]


def test_json_is_read_under_any_suffix(save):
    assert pairs(save("a.json", ROWS)) == pairs(save("a.txt", ROWS)) == EXPECTED
    assert pairs(save("a.jsonl", json.dumps(ROWS, indent=1))) == EXPECTED


@pytest.mark.parametrize("question", ["Quanto è 2+2?", "It is 20°C. In °F?", "“Two” is what?"])
def test_windows_text_is_named_unless_its_encoding_is_given(question, save, caplog):
    encoding = "windows-1252"
    path = save("a.csv", f"{question},4\n".encode(encoding))
    assert pairs(path, question=1, answer=2, encoding=encoding) == [(question, "4")]
    assert not caplog.text
    assert pairs(path, question=1, answer=2) == [(question, "4")]
    assert "is read as windows-1252" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_unicode_needs_no_notice(encoding, save, caplog):
    assert pairs(save("a.csv", CLEAN.encode(encoding))) == EXPECTED
    assert not caplog.text


def test_another_encoding_can_be_named(save, refusal):
    for encoding, question in (("cp1251", "Сколько будет?"), ("gbk", "一加一等于几")):
        path = save("a.csv", f"question,answer\n{question},2\n".encode(encoding))
        assert "does not fit" in refusal(path, encoding="utf-8")
        assert pairs(path, encoding=encoding) == [(question, "2")]
    assert "encoding=hex" in refusal(path, encoding="hex")


@pytest.mark.parametrize(
    ("text", "by_comma", "by_point"),
    [
        ('question,answer\nRoots?,"7,5"\n', "7.5", "7,5"),
        ("question;answer\nHow many?;1.234\n", "1234", "1.234"),
    ],
)
def test_a_doubtful_decimal_mark_asks_for_the_option(text, by_comma, by_point, save, refusal):
    path = save("a.csv", text)
    assert "row 2" in refusal(path) and "decimal=comma" in refusal(path)
    assert pairs(path, decimal="comma")[0][1] == by_comma
    assert pairs(path, decimal="point")[0][1] == by_point


def test_csv_without_a_header(save):
    path = save("a.csv", 'Best for the heart?,Exercise,Salt,007,1.50,A\n"Two\nlines?",a,b,c,d,D\n')
    first, second = load_problems(path)
    assert (first.choices, first.answer) == (("Exercise", "Salt", "007", "1.50"), "A")
    assert (second.question, second.place) == ("Two\nlines?", f"{path}, row 2")
    assert pairs(save("b.csv", "x,5,Sum?\n"), question=3, answer=2) == [("Sum?", "5")]


def test_a_header_is_not_taken_for_data_nor_ids_for_questions(save, refusal):
    assert pairs(save("a.csv", "question,answer,A,B\nOne?,B,x,B\nTwo?,B,x,B\n"))[0] == ("One?", "B")
    assert "by number" in refusal(save("b.csv", "1,Which one?,x,y,A\n2,And now?,x,y,B\n"))
    assert "2 cells for 1" in refusal(save("c.csv", "question\nWhat is 1, doubled?\n"))


def test_tsv_needs_no_quoting(save):
    path = save("a.tsv", 'question\tanswer\n"Hello" has how many letters?\t5\n')
    assert pairs(path) == [('"Hello" has how many letters?', "5")]


def test_commas_among_formulas_stay(save):
    path = save("a.csv", 'question,answer\nRoots?,"100,200"\nMore?,"3,5"\nHalf?,\\frac12\n')
    assert [answer for _, answer in pairs(path)] == ["100,200", "3,5", r"\frac12"]


def test_workbook_cells_are_read_as_shown(save, caplog):
    values = [0.25, 1 / 3, 0.1 + 0.2, datetime.time(3, 30), datetime.datetime(2024, 1, 2)]
    table = [["Quiz"], [], [None, "Question", "Answer"], *([None, "?", v] for v in values)]
    content = workbook({"Notes": [["By Ann"]], "Quiz": table}, [("C4", "0%"), ("C5", "# ?/?")])
    answers = [answer for _, answer in pairs(save("a.xlsx", content))]
    assert answers == ["25%", "1/3", "0.3", "3:30", "2024-01-02"]
    assert "sheet Quiz, row 8: the answer is a date" in caplog.text


def test_several_tables_ask_for_the_option(save, refusal):
    sheets = {"train": [["question", "answer"], EXPECTED[0]], "test": [["q", "a"], EXPECTED[1]]}
    document = json.dumps({"train": ROWS[:1], "test": ROWS[1:]})
    for path in (save("a.xlsx", workbook(sheets)), save("a.json", document)):
        assert "::table=train" in refusal(path)
        assert pairs(path, table="test") == EXPECTED[1:]


def test_single_precision_answers_keep_their_digits(save):
    stream = io.BytesIO()
    answers = pyarrow.array([0.1, 27, None], pyarrow.float32())
    parquet.write_table(pyarrow.table({"question": ["?"] * 3, "answer": answers}), stream)
    path = save("a.parquet.gz", gzip.compress(stream.getvalue()))
    assert [answer for _, answer in pairs(path)] == ["0.1", "27", None]


GOOD = '{"question": "?", "answer": 1}\n'


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", "question,answer\n", "empty"),
        ("a.csv", "question,answer\nOf 1,000?,5\n", "row 2: there are 3 cells for 2 columns"),
        ("a.csv", 'question,answer\n"Open?,5\nNext?,6\n', "row 2: a quoted cell"),
        ("a.csv", "question,answer,answer\n?,5,6\n", "two columns are called 'answer'"),
        ("a.csv", "Frage;Antwort\nWas ist 2 + 3?;5\n", "'Frage', 'Antwort'"),
        ("a.csv", b"PK\x03\x04\x14\x00", "Give it its suffix"),
        ("a.jsonl", GOOD + '{"question": "Cut', "line 2: this is not valid JSON"),
        ("a.jsonl", '{"question": "Cut\n' + GOOD, "line 1: this is not valid JSON"),
        ("a.jsonl", GOOD + r'{"question": "\sqrt 2"}', r"column 15 (Invalid \escape)"),
        ("a.jsonl", GOOD + "\n[1]", "line 3: '[1]' is not an object"),
        ("a.jsonl", GOOD + '{"answer": ' + "9" * 5000 + "}", "too many digits"),
        ("a.json", f"[\n{GOOD},\n]", """near '"?", "answer": 1} , ]'"""),
        ("a.jsonl.gz", gzip.compress(GOOD.encode() * 99)[:-9], "copy it again"),
        ("a.parquet", b"PAR1 and no more", "not a readable Parquet file"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.xlsx", b"PK\x03\x04 and no more", "not a readable xlsx"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "Save it as plain .xlsx"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_bad_file_is_refused_with_its_place_and_cause(name, content, said, save, refusal):
    path = save(name, content)
    assert refusal(path).startswith(path) and said in refusal(path)


def test_rows_past_the_limits_are_refused(save, refusal):
    long_text = [{"question": "x" * (MAX_TEXT_CHARACTERS + 1), "answer": 1}]
    assert "over the limit of 1,000,000" in refusal(save("a.jsonl", long_text))
    assert "row 2: " in refusal(save("a.csv", "question,answer\n" + "x" * 16_000_001))
    nested = f'{GOOD}{{"question": "?", "extra": {"[" * 100_000}{"]" * 100_000}}}'
    assert "line 2: values are nested too deeply" in refusal(save("a.jsonl", nested))
