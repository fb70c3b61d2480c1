"""Whatever a parser of ours is given, it answers quickly, or raises one of our errors."""

import json
import pickle
import random
import shutil
import sqlite3
import struct
import zlib
from contextlib import closing, suppress
from pathlib import Path

import pyarrow as pa
import pytest

import rocstream as rs

FIXTURES = Path(__file__).parent / "fixtures" / "version-1"
TRIALS = 300
ODD = [
    *("", " ", " " * 5000, "9" * 400, "9" * 5000, "inf", "-inf", "nan", "1e999", "-0", "0x1f", "٣"),
    *("\0", "\udcff", "\x1b[2J", "é", '"', "'", "\\", "(", ")", "[", "{", "=", "==", "<", ",", ";"),
    *(".", "\n", "\r", "\t", "%", "null", "true", "2024-13-45", "0001-01-01T00:00+23:59", "*", "/"),
]
ROWS = pa.table(
    {
        "label": [0, 1, 0, 1],
        "score": [0.1, 0.4, 0.5, 0.8],
        "n": [1, 2, 3, None],
        "text": ["7", "7.0", "2024-01-01", None],
        "day": pa.array([0, 1, 2, 3], pa.date32()),
        "ts": pa.array([0, 1, 2, 3], pa.timestamp("ns", "Europe/Berlin")),
    }
)


def mutants(*examples):
    chance = random.Random(0)
    for _ in range(TRIALS):
        text = chance.choice(examples)
        for _ in range(chance.randint(1, 3)):
            start = chance.randint(0, len(text))
            text = text[:start] + chance.choice(ODD) + text[start + chance.choice([0, 1, 4]) :]
        yield text


def attempt(function, *args, **keywords):
    """Whether it worked."""
    try:
        function(*args, **keywords)
    except rs.RocstreamError as error:
        message = str(error)
    else:
        return True
    assert message.isprintable()
    assert len(message) < 12_000
    return False


def test_filters():
    examples = [
        "n >= 2",
        "text == 7",
        "text != '7'",
        "day < 1970-01-03",
        "ts > 1970-01-01 00:00 UTC",
    ]
    examples += ["text == 2024-01-01", "score != 0.5", "n == null", "text < 10"]
    assert any([attempt(rs.evaluate_stream, ROWS, filter=text) for text in mutants(*examples)])  # noqa: C419


def test_rules():
    e = rs.evaluate_stream(ROWS, by="n", bins=2)
    examples = ["recall(threshold=0.3).low > 0.5", "croc_auc(alpha=7, transform=power) >= 0"]
    examples += ["roc_auc >= 0.7 in every slice with 1 positives", "ece(bins=3) < 1"]
    for text in mutants(*examples):
        attempt(e.check, text)
        attempt(e.to_table, text.partition(" ")[0])
    assert e.check("recall(threshold=inf) <= 0")


@pytest.mark.parametrize(
    "option",
    [
        "label",
        "positive",
        "ignore",
        "thresholds",
        "bins",
        "memory_limit",
        "by",
        "encoding",
        "escape",
        "columns",
        "max_slices",
        "tolerance",
        "threads",
    ],
)
def test_options(option):
    for value in [*ODD, 10**400, 10**5000, -1, 0.5, b"\xff", [], [[1]], {}, *mutants("2GB", "0.5")]:
        attempt(rs.evaluate_stream, ROWS, **{option: value})


@pytest.mark.parametrize(
    ("name", "examples"),
    [
        (
            "a.csv",
            [
                'Title\nlabel,score,k\n0,0.1,"a,b"\n1,50%,c\n',
                "label;score;k\n0;1.200,5;1\n1;2;1.0\n",
            ],
        ),
        ("a.txt", ['"label" "score" "k"\n"1"  0 0.1 a\n"2"  1 0.6 "b c"\n']),
        (
            "a.jsonl",
            ['{"label": 0, "score": [0.9, 0.1], "k": 1}\n{"label": true, "score": [0, 1]}\n'],
        ),
    ],
)
def test_text_files(tmp_path, name, examples):
    for i, text in enumerate(mutants(*examples)):
        (tmp_path / name).write_bytes(text.encode(errors="surrogateescape"))
        more = [{}, {"escape": "\\"}, {"columns": ["label", "score", "k"]}, {"filter": "k > 0"}]
        attempt(rs.evaluate_stream, tmp_path, by="k", **more[i % 4])


def test_paths(tmp_path):
    for text in mutants("a/k=1/**/*.csv", "[a-b]?/x.parquet"):
        attempt(rs.evaluate_stream, f"{tmp_path}/{text}")


def test_times_and_durations(tmp_path):
    monitor = rs.Monitor(tmp_path / "m.db", timezone="Asia/Tokyo")
    for text in mutants("2024-03-01 09:30:00.123 -0800", "2024-03-01", "15m"):
        attempt(monitor.windows, text)
        attempt(monitor.windows, rolling=text)
        with suppress(UnicodeError):
            rows = pa.table({"time": [text], "score": [0.5]})
            attempt(monitor.update, rows)


def changed_values(document, chance):
    """The document with one value, at any depth, replaced."""
    if not (isinstance(document, dict | list) and document) or chance.random() < 0.15:
        return chance.choice([None, -1, 0, 3, 1e300, "x", [], [0], {}, True, [[1, 2], [3]]])
    key = chance.choice(list(document) if isinstance(document, dict) else range(len(document)))
    copy = document.copy()
    copy[key] = changed_values(document[key], chance)
    return copy


def test_saved_headers_with_a_right_checksum(tmp_path):
    rs.load(FIXTURES / "weights-and-slices.rocstream").save(path := tmp_path / "e")
    data, chance = path.read_bytes(), random.Random(0)
    n_header, size = struct.unpack_from("<QQ", data, 18)
    plain = pa.decompress(data[34:], size, "zstd", asbytes=True)

    def use():
        e = rs.load(path)
        return e.summary(), str(e), e.to_table(), rs.merge([e, pickle.loads(pickle.dumps(e))])

    for _ in range(TRIALS):
        header = json.dumps(changed_values(json.loads(plain[:n_header]), chance)).encode()
        whole = header + plain[n_header:]
        body = struct.pack("<QQ", len(header), len(whole)) + pa.compress(
            whole, "zstd", asbytes=True
        )
        path.write_bytes(data[:14] + struct.pack("<I", zlib.crc32(body)) + body)
        attempt(use)


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM facts",
        "UPDATE facts SET value = '{'",
        "UPDATE facts SET value = '[1]'",
        "UPDATE facts SET value = '\"x\"' WHERE name != 'settings'",
        "DELETE FROM states",
        "UPDATE states SET labelled = x'00', pending = 'text'",
        "UPDATE chunks SET columns = x'0001'",
        "UPDATE chunks SET labels = x'07'",
        "DROP TABLE alerts",
    ],
)
def test_damaged_stores(tmp_path, damage):
    path = shutil.copy(FIXTURES / "weights-and-ids.db", tmp_path)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(damage)

    def use():
        monitor = rs.Monitor(path)
        monitor.add_labels({"txn": ["t599"]}, value=1)
        return monitor.windows(), monitor.check(), monitor.status()

    assert not attempt(use)
