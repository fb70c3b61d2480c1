"""A state as a document to save, and back. The names here are part of the format."""

from typing import Any

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.kernels.layout import PLAIN_WIDTH, WEIGHTED_WIDTH
from rocstream.options import Options
from rocstream.state.file import Document, pack, unpack
from rocstream.state.groups import Groups
from rocstream.state.histograms import Histograms
from rocstream.state.labels import Labels
from rocstream.state.slices import Slices
from rocstream.state.state import State


def to_bytes(state: State) -> bytes:
    return pack(document_of(state))


def from_bytes(data: bytes, name: str = "The saved evaluation") -> State:
    return unpack(data, name, state_from)


def document_of(state: State) -> Document:
    return {
        "options": state.options.saved(),
        "labels": [state.labels.negative, state.labels.positive],
        "float_type": state.float_type,
        "weighted": state.weighted,
        "n_files": state.n_files,
        "overall": _document_of(state.overall),
        "slice_keys": state.slices and state.slices.keys,
        "slices": state.slices and _document_of(state.slices.groups),
    }


def state_from(saved: Document) -> State:
    keys = saved["slice_keys"]
    return State(
        Options.restored(saved["options"]),
        _groups(saved["overall"]),
        None if keys is None else Slices(list(map(tuple, keys)), _groups(saved["slices"])),
        Labels(*saved["labels"]),
        saved["float_type"],
        saved["weighted"],
        saved["n_files"],
    )


def _document_of(groups: Groups) -> Document:
    known = {"sums": groups.sums, "extents": groups.extents, "exact_areas": groups.exact_areas}
    return (
        known
        | _stacked(groups.histograms)
        | {"sharper": groups.sharper and _stacked(groups.sharper)}
    )


def _groups(saved: Document) -> Groups:
    sums, extents, areas = saved["sums"], saved["extents"], saved.get("exact_areas")
    histograms = _histograms(saved)
    sharper = _histograms(saved["sharper"]) if saved.get("sharper") else None
    if len({*map(len, (sums, extents, histograms.spans, (sharper or histograms).spans))}) > 1:
        raise ValueError("the arrays do not agree")
    return Groups(sums, extents, histograms, areas and tuple(areas), sharper)


def _stacked(histograms: Histograms) -> dict[str, Any]:
    shapes = np.column_stack([histograms.sizes, histograms.grains])

    def in_order(rows: Array) -> Array:
        spans = histograms.spans.tolist()
        return np.concatenate([rows[:0], *(rows[start:stop] for start, stop, _ in spans)])

    edges = None if histograms.edges is None else in_order(histograms.edges)
    return {"shapes": shapes, "bins": in_order(histograms.bins), "edges": edges}


def _histograms(saved: Document) -> Histograms:
    bins, (sizes, grains) = saved["bins"], saved["shapes"].astype(np.int64).T
    # The kernels trust these numbers.
    fits = (saved["shapes"] >= 0).all() and sizes.sum() == len(bins) and (grains <= 64).all()
    edges = saved.get("edges")
    fits &= edges is None or edges.shape == (len(bins), 2)
    if not fits or bins.shape[1:] not in ((PLAIN_WIDTH,), (WEIGHTED_WIDTH,)):
        raise ValueError("the arrays do not agree")
    stops = sizes.cumsum()
    return Histograms(bins, np.column_stack([stops - sizes, stops, grains]), edges)
