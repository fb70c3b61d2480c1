"""The files that the benchmarks read. Each is made once, and kept beside its right answers."""

import json
import os
import shutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import data as shapes
import numpy as np
import oracle
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

SLICES = 1000
ROWS_A_USER = 20
TINY_FILE_ROWS = 1000


@dataclass(frozen=True)
class Data:
    """What a contender gets."""

    path: str
    rows: int
    truth: dict
    span: tuple[float, float] = (0, 1)  # the range for peers that need one to lay out their bins
    label: str = "label"
    score: str = "score"
    more: tuple[str, ...] = ()

    @property
    def columns(self):
        return [self.label, self.score, *self.more]


def plain(columns, random):
    return columns


def weighted(columns, random):
    return columns | {"weight": random.lognormal(size=len(columns["score"])).astype(np.float32)}


def partly_labelled(columns, random):
    labels = columns["label"]
    return columns | {"label": pa.array(labels, mask=random.random(len(labels)) < 0.05)}


def sliced(columns, random):
    rows = len(columns["score"])
    return columns | {"slice": random.integers(min(SLICES, rows // 200), size=rows, dtype=np.int32)}


def two_models(columns, random):
    score = columns["score"]
    return columns | {"other": score ** random.lognormal(0, 0.3, len(score)).astype(score.dtype)}


def users(columns, random):
    rows = len(columns["score"])
    return columns | {"user": random.integers(rows // ROWS_A_USER, size=rows)}


def text_users(columns, random):
    return (columns := users(columns, random)) | {"user": _as_text(columns["user"])}


def ids(columns, random):
    return columns | {"id": random.permutation(len(columns["score"]))}


def rising_ids(columns, random):
    return columns | {"id": np.arange(len(columns["score"]))}


def text_ids(columns, random):
    return (columns := ids(columns, random)) | {"id": _as_text(columns["id"])}


def _as_text(numbers):
    return pc.binary_join_element_wise("user-", pa.array(numbers + 10**9).cast(pa.string()), "")


def parquet(table, path):
    pq.write_table(table, path)


def one_row_group(table, path):
    pq.write_table(table, path, row_group_size=len(table))


def polars_zstd(table, path):
    import polars as pl

    pl.from_arrow(table).write_parquet(path, compression="zstd")


def by_score(table, path):
    parquet(table.take(table["score"].to_numpy().argsort()), path)


def boolean_labels(table, path):
    parquet(table.set_column(0, "label", table["label"].cast(pa.bool_())), path)


def text_labels(table, path):
    parquet(table.set_column(0, "label", pa.chunked_array([["no", "yes"]]).take(table[0])), path)


def csv(table, path):
    from pyarrow.csv import write_csv

    write_csv(table, path)


def in_step(table, path, order=None):
    """A folder of scores and one of labels."""
    labels = table.drop("score")
    sides = {
        "scores": table.drop("label"),
        "labels": labels if order is None else labels.take(order),
    }
    for name, side in sides.items():
        (path / name).mkdir(parents=True)
        parquet(side, path / name / "0.parquet")


def shuffled(table, path):
    in_step(table, path, np.random.default_rng(2).permutation(len(table)))


def tiny_files(table, path):
    path.mkdir()
    for start in range(0, len(table), TINY_FILE_ROWS):
        parquet(table.slice(start, TINY_FILE_ROWS), path / f"{start}.parquet")


@dataclass(frozen=True)
class Input:
    """A recipe. `vary` may change the right answers, and `write` may not."""

    share: float = 1  # of the run's row count
    rows: int | None = None  # in place of a share
    shape: str = "balanced"
    bits: int = 32  # int8 and float32, or int64 and float64
    vary: Callable = plain
    write: Callable = parquet
    copies: int = 1  # hard links to the one file or, if it has ids, copies with other ids


class Store:
    """Makes inputs for a run of `rows` rows, or finds them in `folder`."""

    def __init__(self, folder, rows):
        sources = (Path(file).read_bytes() for file in (__file__, shapes.__file__, oracle.__file__))
        stamp = zlib.crc32(b"".join(sources) + pa.__version__.encode())
        self._folder, self._rows = Path(folder).resolve() / f"{stamp:08x}", rows
        self._folder.mkdir(parents=True, exist_ok=True)

    def __call__(self, recipe):
        if recipe.copies > 1:
            return self._linked(self(replace(recipe, copies=1)), recipe.copies)
        rows = recipe.rows or max(round(self._rows * recipe.share), 2000)
        name = f"{recipe.shape}-{rows}-{recipe.bits}-{recipe.vary.__name__}"
        facts = self._folder / f"{name}.json"
        suffix = "csv" if recipe.write is csv else "parquet"
        path = self._folder / f"{name}-{recipe.write.__name__}.{suffix}"
        if not path.exists():
            table = _table(recipe, rows)
            if not facts.exists():
                _publish(facts, lambda scratch: scratch.write_text(json.dumps(_facts(table))))
            _publish(path, lambda scratch: recipe.write(table, scratch))
        return Data(str(path), rows, **json.loads(facts.read_text()))

    def _linked(self, data, copies):
        def link(folder):
            own = Path(data.path)
            for file in own.glob("*/*.parquet") if own.is_dir() else [own]:
                target = folder / file.parent.name if own.is_dir() else folder
                target.mkdir(parents=True)
                for number in range(copies):
                    _copy(file, target / f"{number}.parquet", number)

        path, rows = Path(f"{data.path}-{copies}-times"), data.rows * copies
        if not path.exists():
            _publish(path, link)
        return replace(data, path=str(path), rows=rows, truth=data.truth | {"rows": rows})


def _copy(file, target, number):
    names = {"user", "id"} & {*pq.read_schema(file).names}
    if not (names and number):
        os.link(file, target)
        return
    table, (name,) = pq.read_table(file), names
    moved = pc.add(table[name], number * len(table))
    parquet(table.drop(name).append_column(name, moved), target)


def _table(recipe, rows):
    labels, scores = shapes.sample(recipe.shape, rows, dtype=f"float{recipe.bits}")
    columns = {"label": labels.astype(np.int64) if recipe.bits == 64 else labels, "score": scores}
    return pa.table(recipe.vary(columns, np.random.default_rng(1)))


def _facts(table):
    scores = table["score"].to_numpy()
    span = min(float(scores.min()), 0), max(float(scores.max()), 1)
    return {"truth": oracle.truth(table) | {"rows": len(table)}, "span": span}


def _publish(path, write):
    """A run that is interrupted leaves nothing half written under `path`."""
    scratch = path.with_name(f"{path.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)
    write(scratch)
    scratch.rename(path)
