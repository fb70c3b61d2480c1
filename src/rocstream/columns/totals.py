"""Rows that count positives out of a total, as clicks and impressions do."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from rocstream.columns.batch import Batch
from rocstream.columns.buffers import wrap
from rocstream.columns.numbers import to_floats
from rocstream.errors import CellError
from rocstream.kernels.jit import Array
from rocstream.options import Options


def one_class_a_row(batch: Batch, options: Options) -> Batch:
    """Each row as its negatives and its positives, with a label and a count. Others stay as is."""
    if "total" not in batch.columns:
        return batch
    whole = partial(_whole_numbers, decimal=batch.decimal)
    totals, hits = batch.read("total", options.total, whole), np.zeros(len(batch))
    if "label" in batch.columns:
        hits = batch.read("label", options.label, whole)
    if (excess := hits > totals).any():
        row = int(excess.argmax())
        problem = (
            f"{hits[row]:.0f} positives are more than the total of {totals[row]:.0f}. "
            "Correct the row, or check that label and total are the right way round."
        )
        raise batch.location.error(options.label, CellError(problem, row))
    # A row that lacks either number stays one row, which is then unlabelled or lacks its count.
    known = ~np.isnan(hits + totals)
    counts = np.column_stack([totals - np.nan_to_num(hits), np.where(known, hits, 0)]).ravel()
    kept = np.flatnonzero(counts != 0)
    rest = {role: c for role, c in batch.columns.items() if role not in ("label", "total")}
    taken = replace(batch, columns=rest).take(kept >> 1)
    counts = counts.take(kept)
    taken.columns["count"] = wrap(counts, counts == counts)
    if "label" in batch.columns:
        taken.columns["label"] = wrap((kept & 1).astype(np.int8), (hits == hits).take(kept >> 1))
    return taken


def _whole_numbers(column: pa.Array, decimal: str | None) -> Array:
    numbers = to_floats(column, decimal)[0].astype(np.float64, copy=False)
    if (wrong := (numbers < 0) | (numbers > 2**53) | (numbers > np.floor(numbers))).any():
        row = int(wrong.argmax())
        raise CellError(
            f"{numbers[row]:.15g} is no number of rows. With total, both columns hold whole "
            "numbers from 0 to 2^53, such as clicks and impressions, and not rates.",
            row,
        )
    return numbers
