import csv
import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data import sample
from pytest import approx

import rocstream as rs
from rocstream.cli import main

HOSTILE = ["=1+1", "[red]x[/]", "\x1b[2Jwiped"]


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    y, p = sample("rounded", 3_000)
    rows = {"y": y, "p": p, "old": p.round(1), "shop": np.resize(HOSTILE, len(y))}
    pq.write_table(pa.table(rows), tmp_path / "a.parquet")
    monkeypatch.chdir(tmp_path)

    def run(command, *more):
        monkeypatch.setattr(sys, "argv", ["rocstream", *command.split(), *more])
        with pytest.raises(SystemExit) as stop:
            main()
        return (stop.value.code, *capsys.readouterr())

    return run


EVALUATE = "evaluate a.parquet --label y --score p"


def test_the_first_screen(run):
    status, out, _ = run(EVALUATE)
    e = rs.evaluate_stream("a.parquet", label="y", score="p")
    assert status == 0
    assert "3,000 evaluated from 1 file, 0 unlabelled" in out
    assert "where y is 1" in out
    assert f"ROC AUC {e.roc_auc():.4f} 0.5000" in " ".join(out.split())
    assert "binning" not in out
    assert "reversed" not in out
    assert "binning error" in run(EVALUATE, "--bins", "16")[1]
    assert "reversed" in run(EVALUATE, "--positive", "0")[1]
    assert "95% confidence" in run(EVALUATE, "--intervals")[1]


def test_json_is_the_summary(run):
    _, out, _ = run(EVALUATE, "--json", "--thresholds", "0.2,0.4", "--bins", "64")
    e = rs.evaluate_stream("a.parquet", label="y", score="p", thresholds=[0.2, 0.4], bins=64)
    assert json.loads(out) == e.summary()


def test_save_merge_and_show(run):
    run(EVALUATE, "--save", "low", "--filter", "p < 0.3")
    run(EVALUATE, "--save", "high", "--filter", "p >= 0.3")
    assert run("merge low high ./low --save both")[0] == 0
    shown, direct = (json.loads(run(command, "--json")[1]) for command in ("show both", EVALUATE))
    assert (shown["n_rows"], shown["roc_auc"]) == (3_000, direct["roc_auc"])


def test_the_verdict_comes_first_and_sets_the_status(run):
    status, out, _ = run(EVALUATE, "--by", "shop", "--require", "roc_auc >= 0.99 in every slice")
    assert status == 1
    assert out.startswith("FAILED roc_auc >= 0.99 in every slice: the value is 0.")
    status, out, _ = run(EVALUATE, "--json", "--require", "roc_auc >= 0.6")
    assert (status, json.loads(out)["verdict"]["passed"]) == (0, True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate a.parquet --label y --score pp", "Did you mean 'p'"),
        ("evaluate a.parquet --label shop --score p", "On the command line: --positive '=1+1'"),
        ("evaluate nothing/*.parquet", "No data file matches"),
        ("evaluate nothing --require auc>1", "Unknown metric 'auc'"),
        ("evaluate nothing --save no/folder", "Cannot write"),
        ("evaluate nothing --export roc=roc.xls", ".csv or .parquet"),
        ("evaluate nothing --thresholds half", "must be a number"),
        ("evaluate . --export roc=a.parquet", "among the input files"),
        ("compare a.parquet --scores p,old --export ./a.parquet", "among the input files"),
        ("evaluate nothing --bins 1e4", "must be a number or increasing edges"),
        ("evaluate --no-such-flag", "No such option"),
        ("show a.parquet", "not a saved evaluation"),
    ],
)
def test_bad_input_gives_a_message_and_status_2(run, command, message):
    status, out, err = run(command)
    assert (status, out) == (2, "")
    assert message in err


def test_slice_names_stay_text(run):
    _, out, _ = run(EVALUATE, "--by", "shop", "--export", "slices=slices.csv")
    assert "shop=[red]x[/]" in out
    assert "\x1b" not in out
    with open("slices.csv", newline="") as file:
        assert "'=1+1" in [row["shop"] for row in csv.DictReader(file)]
    slices = json.loads(run(EVALUATE, "--by", "shop", "--json")[1])["slices"]
    assert {row["shop"]: row["n_rows"] for row in slices} == dict.fromkeys(HOSTILE, 1_000)


@pytest.mark.parametrize(
    "name", ["roc", "pr", "croc", "cost", "gains", "calibration", "thresholds"]
)
def test_export(run, name):
    assert run(EVALUATE, "--export", f"{name}=t.parquet", "--export", f"{name}=t.csv")[0] == 0
    table = pq.read_table("t.parquet")
    written = np.loadtxt("t.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(written, np.column_stack(table.columns))
    assert len(table) >= 10


def test_compare(run):
    command = "compare a.parquet --label y --scores old,p --by shop"
    status, out, _ = run(command, "--require", "difference.roc_auc > 0.5", "--export", "d.parquet")
    assert status == 1
    assert out.startswith("FAILED difference.roc_auc > 0.5")
    assert "Worst slices" in out
    assert pq.read_table("d.parquet").num_rows == 12
    summary = json.loads(run(command, "--json")[1])
    old, new = (summary["models"][name]["roc_auc"]["value"] for name in ("old", "p"))
    assert summary["differences"][0]["difference"] == approx(new - old)
    assert run(command, "--save", "c.rocstream")[1] == run("show c.rocstream")[1]


def test_demo(run):
    status, out, _ = run("demo --rows 5000 --keep demo.parquet")
    assert status == 0
    assert f"{rs.evaluate_stream('demo.parquet').roc_auc():.4f}" in out
    assert "million rows a second" in out
    assert run("demo --keep demo.parquet")[0] == 2


def test_logs_in_separate_files(run, tmp_path):
    rows = pq.read_table("a.parquet")
    ids = np.arange(len(rows))
    pq.write_table(pa.table({"txn": ids, "y": rows["y"], "user": ids % 99})[::-1], "truth.parquet")
    for model, column in (("old", "old"), ("new", "p")):
        pq.write_table(pa.table({"id": ids, "p": rows[column]})[5:], f"{model}.parquet")
    joining = "--labels truth.parquet --id id=txn --label y --score p --group user"
    status, _, error = run(f"evaluate new.parquet {joining}")
    assert status == 2
    assert "5 ids are in the labels (truth.parquet) but not in the scores (new.parquet)" in error
    assert "--unmatched 'drop'" in error

    joining += " --unmatched drop --metric ndcg(k=5)"
    e = rs.evaluate_stream(rows.append_column("u", [ids % 99])[5:], label="y", score="p", group="u")
    out = " ".join(run(f"evaluate new.parquet {joining} --intervals")[1].split())
    for words in ("2,995 matched", "independent clusters of user", f"ndcg(k=5) {e.ndcg(5):.4f}"):
        assert words in out
    summary = json.loads(run(f"evaluate new.parquet {joining} --json")[1])
    assert summary["metrics"]["ndcg(k=5)"]["value"] == approx(e.ndcg(5))
    assert (summary["n_groups"], summary["mrr"]["value"]) == (99, approx(e.mrr()))

    command = f"compare old.parquet next=new.parquet {joining} --json --report page.html"
    status, out, _ = run(command, "--require", "difference.group_auc.low > -0.1")
    last = json.loads(out)["differences"][-1]
    assert (status, last["model"], last["baseline"]) == (0, "next", "old")
    assert last["value"] == approx(e.ndcg(5))
    assert "Group AUC" in (tmp_path / "page.html").read_text("utf-8")
    assert run(f"evaluate new.parquet {joining} --save truth.parquet")[0] == 2
