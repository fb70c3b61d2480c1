"""CSV and JSON Lines as people save them, and standard input."""

import json
import subprocess
import sys

import pytest
from input_cases import (
    AUC,
    COUNTRIES,
    LABELS,
    SCORES,
    TABLE,
    assert_read,
    refused,
    write,
    write_text,
)

import rocstream as rs
from rocstream.sources.formats import blocks


def csv(row="{y},{p},{c}\n", header="label,score,country\n", score=str):
    cells = zip(LABELS, map(score, SCORES), COUNTRIES, strict=True)
    return header + "".join(row.format(y=y, p=p, c=c) for y, p, c in cells)


def comma(score):
    return str(score).replace(".", ",")


SAVED = {
    "semicolons": csv("{y};{p};{c}\n", "label;score;country\n", comma),
    "quoted decimal commas": csv('{y},"{p}",{c}\n', score=comma),
    "tabs": csv().replace(",", "\t"),
    "bars": csv().replace(",", "|"),
    "byte order mark": "\ufeff" + csv(),
    "CRLF": csv().replace("\n", "\r\n"),
    "CR and an empty row": csv("{y},{p},{c}\n,,\n").replace("\n", "\r"),
    "no last line end": csv().rstrip(),
    "title": 'sep=,\nThe "score, by label\n\n,,\n' + csv(),
    "blank rows": csv('{y},{p},{c}\n\n,,\n  \n"","",""\n'),
    "padding": csv(' {y} , {p} , "{c}" \n', " Label , SCORE , country \n"),
    "percent": csv(score=lambda p: f"{p * 100} %"),
    "percent and commas": csv(
        "{y};{p};{c}\n", "label;score;country\n", lambda p: f"{p:.1%}".replace(".", ",")
    ),
    "exponents and signs": csv(score=lambda p: f"{p:+E}"),
    "all quoted": csv('"{y}","{p}","{c}"\n', '"label","score","country"\n'),
    "float labels": csv("{y}.0,{p},{c}\n"),
    "unnamed and repeated columns": csv("1,{y},{p},{c},,\n", ",label,score,country,x,x\n"),
    "inches": csv('{y},{p},{c},5" disk\n', "label,score,country,note\n"),
    "NUL in a note": csv("{y},{p},{c},a\0b\n", "label,score,country,note\n"),
    "numpy.savetxt": csv("{y} {p} {c}\n", "# label score country\n"),
    "lined up": csv(
        "  {y}   {p}\t{c} \n", "The label and score by country\n label score  country\n"
    ),
    "R": '"label" "score" "country"\n'
    + "".join(f'"{i}" {row}' for i, row in enumerate(csv('{y} {p} "{c}"\n', "").splitlines(True))),
    "R with tabs": "label\tscore\tcountry\n"
    + "".join(f"r{i}\t{row}" for i, row in enumerate(csv("{y}\t{p}\t{c}\n", "").splitlines(True))),
    "lines in a note": csv('{y},{p},{c},"a,\n""b""\n"\n,,,\n', 'label,score,country,"a\nnote"\n'),
}


@pytest.fixture(params=[1 << 20, 90])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", request.param)


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize("form", SAVED)
def test_a_saved_csv_reads_as_a_clean_one(tmp_path, form):
    path = write_text(tmp_path / "a.csv", SAVED[form])
    assert_read(path)
    slices = rs.evaluate_stream(path, by="country").slices
    assert {key: part.n_rows for key, part in slices.items()} == {"DE": 3, "NA": 2, "FR": 1}
    assert rs.evaluate_stream(path, filter=["country == DE", "score > 0.2"]).n_rows == 2


@pytest.mark.parametrize("delimiter", [",", "\t", "  ", "\x01"])
def test_a_file_without_a_header(tmp_path, delimiter):
    path = write_text(tmp_path / "a.txt", csv(header="").replace(",", delimiter))
    with refused("has no header", "columns="):
        rs.evaluate_stream(path)
    with refused("not the 2 cells"):
        rs.evaluate_stream(path, columns=["label", "score"])
    assert_read(path, columns=["label", "score", "country"])


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize("note", [r'"a \"b\", c"', r'"ends in \""', r'"\"x, \\"'])
def test_backslash_escapes(tmp_path, note):
    path = write_text(tmp_path / "a.csv", csv(note + ",{y},{p}\n", "note,label,score\n"))
    with refused('escape="\\\\"'):
        rs.evaluate_stream(path)
    assert_read(path, escape="\\")


def test_a_backslash_outside_quotes_is_text(tmp_path):
    path = write_text(tmp_path / "a.csv", 'k,label,score\n"a \\"b\\"",0,0.1\nC:\\,1,0.2\n')
    assert list(rs.evaluate_stream(path, by="k", escape="\\").slices) == ["C:\\", 'a "b"']


def test_a_name_of_two_words_shifts_no_column(tmp_path):
    text = "   score  label  user id\n0    0.1      0        1\n1    0.9      1        0\n"
    with refused("does not line up"):
        rs.evaluate_stream(write_text(tmp_path / "a.txt", text))
    assert (
        rs.evaluate_stream(write_text(tmp_path / "a.txt", text.replace("r i", "r_i"))).roc_auc()
        == 1
    )


def test_decimal_commas_between_commas_are_no_row_names(tmp_path):
    with refused("4 cells where the header has 3"):
        rs.evaluate_stream(write_text(tmp_path / "a.csv", "id,label,score\n1,0,0,5\n2,1,0,7\n"))


def test_spellings_of_one_key_share_a_slice(tmp_path):
    path = write_text(tmp_path / "a.csv", "label,score,k\n0,0.1,DE\n1,0.2, DE\n1,0.2, \n0,0.3,\n")
    slices = rs.evaluate_stream(path, by="k").slices
    assert {key: part.n_rows for key, part in slices.items()} == {"DE": 2, None: 2}


def test_encodings(tmp_path):
    text = csv().replace("FR", "Curaçao")
    legacy = write_text(tmp_path / "a.csv", text, "cp1252")
    assert_read(legacy)
    with refused("a.csv, row 7 ", "column 'country'", "Cura", 'encoding="cp1252"'):
        rs.evaluate_stream(legacy, by="country")
    assert rs.evaluate_stream(legacy, by="country", encoding="cp1252").slices["Curaçao"].n_rows == 1
    wide = write_text(tmp_path / "b.csv", text, "utf-16")
    with refused("b.csv is not UTF-8", 'encoding="utf-16"'):
        rs.evaluate_stream(wide)
    assert_read(wide, encoding="utf-16")
    for name in ("klingon", "base64"):
        with refused("Unknown encoding", name):
            rs.evaluate_stream(wide, encoding=name)
    with refused("no column 'côte'", "encoding="):
        path = write_text(tmp_path / "c.csv", text.replace("score", "côte"), "cp1252")
        rs.evaluate_stream(path, score="côte")


@pytest.mark.parametrize(
    ("rows", "options", "mean"),
    [
        ('0,"1,234.5"\n1,"2,000"', {}, 1617.25),
        ('0,0.5\n1,"2,000"', {}, 1000.25),
        ('0,"1.234,5"\n1,2.000', {}, 1617.25),
        ("0,1 234.5\n1,2'000", {}, 1617.25),
        ('0,"1,500"\n1,"2,000"', {"decimal": ","}, 1.75),
        ('0,"1,500"\n1,"2,000"', {"decimal": "."}, 1750),
        ("0,\N{MINUS SIGN}1\n1,.5", {}, -0.25),
        ("0,NA\n1,3\n0,\\N\n1,null", {"missing": "drop"}, 3),
    ],
)
def test_numbers(tmp_path, rows, options, mean):
    path = write_text(tmp_path / "a.csv", "label,score\n" + rows)
    assert rs.evaluate_stream(path, **options).mean_score == mean


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("1,#DIV/0!,x", ["column 'score'", "'#DIV/0!' is not a number", "Correct"]),
        ("1,5+,x", ["'5+' is not a number"]),
        ("1,,x", ["column 'score'", 'missing="drop"']),
        ('1,"1,234",x', ["'1,234'", 'decimal=","']),
        ("1,9007199254740993,x", ["9007199254740993", "2^53"]),
        ("maybe,1,x", ["column 'label'", "'maybe'", "ignore="]),
        ("1,1", ["2 cells where the header has 3"]),
        ("1,0,5,x", ["4 cells where the header has 3", "quote"]),
        ('1,1,"open', ["never closed"]),
        ('1,1,"open\n0,1,"next"', ["never closed"]),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, row, words):
    before = "A title\nlabel,score,note\n" + '0,0,"two\nlines"\n\n1,1,x\n,,\n' * 20
    path = write_text(tmp_path / "a.csv", f"{before}{row}\n0,1,x\n".replace("\n", "\r\n"))
    with refused("a.csv, row 103 (line 103 of the file)", *words):
        rs.evaluate_stream(path)


def test_both_decimal_marks_make_a_point_ambiguous(tmp_path):
    path = write_text(tmp_path / "a.csv", "label;score\n0;0.25\n1;0,5\n1;1.234\n")
    with refused("row 4 ", "'1.234'", "one mark"):
        rs.evaluate_stream(path)


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_no_type_is_inferred_from_the_first_rows(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 4096)
    row = "{},{}\n" if ending == "csv" else '{{"label": {}, "score": {}}}\n'
    text = "label,score\n" * (ending == "csv") + row.format(0, 0) * 3999 + row.format(1.0, 0.5)
    evaluation = rs.evaluate_stream(write_text(tmp_path / f"a.{ending}", text))
    assert (evaluation.mean_score, evaluation.n_positive) == (0.5 / 4000, 1)


def test_a_header_without_the_names_offers_its_own(tmp_path):
    path = write_text(tmp_path / "a.csv", "A title\ny;p\n0;0,5\n")
    with refused("a.csv has no column 'label'", "'y', 'p'"):
        rs.evaluate_stream(path)
    with refused("2 columns", "rename"):
        rs.evaluate_stream(write_text(path, "label,score,score\n0,1,2\n"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "label,score,note\n0,0.5,x\n1,0.5,{}\n0,0.5,x\n"),
        ("a.jsonl", '{{"label":0,"score":1}}\n' * 2 + '{{"label":1,"score":1,"note":"{}"}}\n'),
    ],
)
def test_the_limit_on_a_line(tmp_path, name, text):
    path = write_text(tmp_path / name, text.format("x" * (blocks.MAX_ROW_BYTES - 50)))
    assert rs.evaluate_stream(path).n_positive == 1
    write_text(path, text.format("x" * (blocks.MAX_ROW_BYTES + blocks.BLOCK_BYTES)))
    with refused(f"{name}, row 3 ", "16 MiB"):
        rs.evaluate_stream(path)


def test_the_limit_on_bins_comes_before_any_reading():
    with refused("bins", "4,194,304"):
        rs.evaluate_stream("not-there.csv", bins=2**22 + 1)


def json_lines(change=dict):
    return "".join(json.dumps(change(row)) + "\n" for row in TABLE.to_pylist())


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + json_lines().replace("\n", "\r\n\r\n"),
        json_lines(lambda r: r | {"score": str(r["score"])} if r["label"] else r),
        json_lines(lambda r: r | {"label": True} if r["label"] else r),
        json_lines(lambda r: r | {"other": [1] if r["label"] else "x"}),
        json_lines(lambda r: r | {"score": [1 - r["score"], r["score"]]}),
        json_lines(lambda r: r | {"score": {"type": 1, "values": [1 - r["score"], r["score"]]}}),
    ],
)
def test_json_lines(tmp_path, text):
    assert_read(write_text(tmp_path / "a.jsonl", text))


def test_json_fields_that_are_nested_or_left_out(tmp_path):
    nested = json_lines(lambda r: {"label": r["label"], "model": {"p": r["score"]}})
    path = write_text(tmp_path / "a.jsonl", '{"model": {"q": 0}}\n' * 150 + nested)
    assert_read(path, unlabelled=150, score="model.p")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"label": 1, "score": "high"}', ["column 'score'", "'high' is not a number"]),
        ('{"label": 1, "score": 9007199254740993}', ["2^53"]),
        ('{"label": 1, "score": {}}', ["not a number"]),
        ('{"label": "\\ud800", "score": 1}', ["column 'label'", "UTF-8"]),
        ('{"label": 1}', ['missing="drop"']),
        ('{"label": 1, "sco', ["not one whole JSON object"]),
        ("[1, 0.5]", ["not one whole JSON object"]),
        ("null", ["not one whole JSON object"]),
    ],
)
@pytest.mark.usefixtures("any_block_size")
def test_a_bad_record_is_named_by_its_line(tmp_path, line, words):
    path = write_text(tmp_path / "a.jsonl", f"{json_lines() * 20}\n{line}\n{json_lines()}")
    with refused("a.jsonl, row 122 ", *words):
        rs.evaluate_stream(path)


def command(*arguments, text):
    line = [sys.executable, "-m", "rocstream", "evaluate", "-", "--json", *map(str, arguments)]
    return subprocess.run(line, input=text, capture_output=True, text=True)


def test_standard_input_and_filters_on_the_command_line(tmp_path):
    filters = ["--filter", "country != US", "--filter", "score < 0.9"]
    text = SAVED["semicolons"] + "0;0,7;US\n0;0,95;DE\n"
    summary = json.loads(command(write(tmp_path / "a.parquet"), *filters, text=text).stdout)
    assert (summary["n_rows"], summary["roc_auc"]["value"]) == (12, pytest.approx(AUC))


def test_an_error_on_standard_input():
    run = command(text=csv() + "1,high,DE\n")
    assert run.returncode == 2
    assert "standard input, row 8 (line 8 of the file), column 'score': 'high'" in run.stderr


def test_a_short_row_in_another_encoding(tmp_path):
    path = write_text(tmp_path / "a.csv", SAVED["semicolons"] + "Curaçao\n", "cp1252")
    with refused("row 8 ", "1 cells where the header has 3"):
        rs.evaluate_stream(path)
