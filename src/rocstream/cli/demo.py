"""`rocstream demo`."""

import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

import rocstream
from rocstream.cli.flags import check_writable, flattened
from rocstream.cli.output import EvaluationOutput
from rocstream.errors import InputError

_ROW_GROUP = 1 << 20


@flattened
def demo(
    output: EvaluationOutput,
    rows: Annotated[int, typer.Option(min=1, help="How many rows to make.")] = 20_000_000,
    keep: Annotated[Path | None, typer.Option(help="Write the data here, and keep it.")] = None,
) -> None:
    """Write a synthetic Parquet file, evaluate it, and print the rate."""
    output.check()
    check_writable(keep)
    if keep is not None and keep.exists():
        raise InputError(f"{keep} exists already. Name a new file.")
    with tempfile.TemporaryDirectory() as folder:
        sample, path = Path(folder, "sample.parquet"), keep or Path(folder, "scores.parquet")
        print(f"Writing {rows:,} synthetic rows...", file=sys.stderr)
        _write(sample, min(rows, _ROW_GROUP + 1))
        _write(path, rows)
        rocstream.evaluate_stream(sample)  # so that the rate leaves out loading the kernels
        start = time.perf_counter()
        evaluation = rocstream.evaluate_stream(path)
        seconds = time.perf_counter() - start
    output.deliver(evaluation)
    rate = f"{rows / seconds / 1e6:,.1f} million rows a second"
    stream = sys.stderr if output.as_json else sys.stdout
    print(f"\nEvaluated {rows:,} rows in {seconds:.3f} s: {rate}.", file=stream)


def _write(path: Path, rows: int) -> None:
    """A calibrated model of an event that about one row in ten has."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    random = np.random.default_rng(0)
    schema = pa.schema({"label": pa.int8(), "score": pa.float32()})
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, rows, _ROW_GROUP):
            size = min(_ROW_GROUP, rows - start)
            score = 1 / (1 + np.exp(3 - 1.5 * random.standard_normal(size, np.float32)))
            label = (random.random(size, np.float32) < score).view(np.int8)
            writer.write_table(pa.table([label, score], schema=schema))
