"""A state as a document to save, and back. The names here are part of the format."""

from dataclasses import astuple
from typing import Any

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.kernels.layout import PLAIN_WIDTH, QUERY_WIDTH, WEIGHTED_WIDTH
from rocstream.options import MAX_BINS, Label, Options
from rocstream.state.buckets import FEW_BUCKETS, N_BUCKETS, Buckets, bucket_options
from rocstream.state.file import Document, pack, unpack
from rocstream.state.groups import Groups, zero_sums
from rocstream.state.histograms import Histograms
from rocstream.state.labels import Labels
from rocstream.state.slices import Slices
from rocstream.state.state import Matches, State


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
        "matches": astuple(state.matches),
        "overall": _document_of(state.overall),
        "slice_keys": state.slices and state.slices.keys,
        "slices": state.slices and _document_of(state.slices.groups),
    }


def state_from(saved: Document) -> State:
    """It raises a plain error for a document that no release wrote."""
    options, keys = Options.restored(saved["options"]), saved["slice_keys"]
    overall, slices = _groups(saved["overall"], options, 1), None
    if options.by:
        keys = list(map(tuple, keys))
        slices = Slices(keys, _groups(saved["slices"], options, len(keys)))
        _require(len(slices.places) == len(keys) and set(map(len, keys)) <= {len(options.by)})
        kinds = ({*map(type, column)} - {type(None)} for column in zip(*keys, strict=True))
        _require(all(len(types) < 2 or types == {int, float} for types in kinds))
    float_type, weighted, n_files = saved["float_type"], saved["weighted"], saved["n_files"]
    _require(float_type in (None, "bfloat16", "float16", "float32", "float64"))
    _require(type(weighted) is bool and type(n_files) is int)
    _require(all(isinstance(label, Label | None) for label in saved["labels"]))
    labels, matches = Labels(*saved["labels"]), Matches(*map(int, saved.get("matches", ())))
    return State(options, overall, slices, labels, float_type, weighted, n_files, matches)


def _require(holds: object) -> None:
    if not holds:
        raise ValueError("the parts do not agree")


def _document_of(groups: Groups) -> Document:
    known: Document = {name: getattr(groups, name) for name in ("sums", "extents", "exact_areas")}
    known |= {"sharper": groups.sharper and _stacked(groups.sharper), "queries": groups.queries}
    if buckets := groups.buckets:
        known["buckets"] = _document_of(buckets.groups) | {
            name: getattr(buckets, name) for name in ("ids", "width", "max_bins")
        }
    return known | _stacked(groups.histograms)


def _groups(saved: Document, options: Options, n: int) -> Groups:
    sums, extents, areas = saved["sums"], saved["extents"], saved.get("exact_areas")
    _require(sums.shape == (n, zero_sums(0, options).shape[1]) and extents.shape == (n, 2))
    sharper = _histograms(saved["sharper"], n) if saved.get("sharper") else None
    areas = None if areas is None else (float(areas[0]), float(areas[1]))
    buckets = _buckets(saved["buckets"], options, n) if "buckets" in saved else None
    queries = saved.get("queries")
    _require(queries is None or queries.shape == (n, QUERY_WIDTH))
    return Groups(sums, extents, _histograms(saved, n), areas, sharper, buckets, queries)


def _buckets(saved: Document, options: Options, n_owners: int) -> Buckets:
    ids, width, max_bins = saved["ids"], saved["width"], saved["max_bins"]
    _require(width in (N_BUCKETS, FEW_BUCKETS) and ids.ndim == 1 and 2 <= max_bins <= MAX_BINS)
    _require((np.diff(ids, prepend=-1, append=n_owners * N_BUCKETS) >= 1).all())
    return Buckets(
        ids.astype(np.int64),
        _groups(saved, bucket_options(options), len(ids)),
        int(width),
        int(max_bins),
    )


def _stacked(histograms: Histograms) -> dict[str, Any]:
    shapes = np.column_stack([histograms.sizes, histograms.grains])

    def in_order(rows: Array) -> Array:
        spans = histograms.spans.tolist()
        return np.concatenate([rows[:0], *(rows[start:stop] for start, stop, _ in spans)])

    edges = None if histograms.edges is None else in_order(histograms.edges)
    return {"shapes": shapes, "bins": in_order(histograms.bins), "edges": edges}


def _histograms(saved: Document, n: int) -> Histograms:
    bins, edges, shapes = saved["bins"], saved.get("edges"), saved["shapes"]
    # The kernels trust these numbers.
    _require(shapes.shape == (n, 2) and ((shapes >= 0) & (shapes <= (len(bins), 64))).all())
    sizes, grains = shapes.astype(np.int64).T
    _require(sizes.sum() == len(bins) and bins.shape[1:] in ((PLAIN_WIDTH,), (WEIGHTED_WIDTH,)))
    _require(edges is None or edges.shape == (len(bins), 2))
    stops = sizes.cumsum()
    return Histograms(bins, np.column_stack([stops - sizes, stops, grains]), edges)
