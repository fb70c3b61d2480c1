"""Writes tables as CSV or Parquet."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from rocstream.comparison import Comparison
from rocstream.errors import InputError
from rocstream.evaluation import Evaluation
from rocstream.state.replace import replacing


def table_of(result: Evaluation | Comparison, name: str, metrics: Sequence[str]) -> pa.Table:
    if name == "slices":
        return result.to_table(metrics=metrics)
    if isinstance(result, Comparison):
        raise InputError(f"A comparison has no {name} table. Export its differences as slices.")
    if name == "thresholds":
        return result.threshold_table()
    return getattr(result, name if name == "calibration" else f"{name}_curve")().to_table()


def write_table(table: pa.Table, path: Path) -> None:
    import pyarrow.csv
    import pyarrow.parquet

    with replacing(path) as scratch:
        if path.suffix.lower() == ".parquet":
            pyarrow.parquet.write_table(table, scratch)
        else:
            for name, note in (table.schema.metadata or {}).items():  # CSV has no other place
                table = table.append_column(name.decode(), pa.repeat(note.decode(), len(table)))
            columns = [_as_text(column) for column in table.columns]
            names = _as_text(pa.array(table.column_names)).to_pylist()
            pyarrow.csv.write_csv(pa.table(columns, names), str(scratch))


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text that a spreadsheet would run as a formula, marked as text by a leading apostrophe."""
    import pyarrow.compute as pc

    if getattr(column.type, "tz", None):  # Arrow would need the system's time zone database
        return pa.chunked_array([[time and str(time) for time in column.to_pylist()]], pa.string())
    if not pa.types.is_string(column.type):
        return column
    return pc.replace_substring_regex(column, r"^(\s*[=+\-@]|[\t\r])", r"'\1")
