"""Collects plain little updates in one buffer: checking each in full costs more than its rows."""

from typing import Any

import numpy as np

from rocstream.columns.check import FLOAT_TYPES
from rocstream.columns.classes import LabelReader
from rocstream.columns.rows import Rows
from rocstream.kernels.jit import Array
from rocstream.kernels.rows import stage

_CAPACITY = 1 << 18


class Tray:
    """Takes flat arrays of one pair of types, as long as nothing about them is odd."""

    def __init__(self, labels: LabelReader) -> None:
        self._labels = labels
        self._types: tuple[Any, ...] = ()
        self._pair = self._scores = self._classes = np.empty(0)
        self._size = 0

    def take(self, labels: object, scores: object) -> bool:
        """Whether the rows were taken. If not, nothing has changed."""
        if type(labels) is not np.ndarray or type(scores) is not np.ndarray:
            return False
        end = self._size + scores.size
        if labels.ndim != 1 or labels.shape != scores.shape or end > _CAPACITY:
            return False
        if (labels.dtype, scores.dtype) != self._types and not self._open(labels, scores):
            return False
        labels = np.ascontiguousarray(labels).view(self._pair.dtype)
        scores = np.ascontiguousarray(scores)
        taken = stage(scores, labels, self._pair, self._size, self._scores, self._classes)
        self._size = end if taken else self._size
        return taken

    def rows(self) -> list[Rows]:
        if not self._size:
            return []
        rows = Rows(self._classes, self._scores, FLOAT_TYPES[self._scores.dtype])
        return [rows[: self._size].copy()]

    def _open(self, labels: Array, scores: Array) -> bool:
        numeric = labels.dtype.kind in "biuf" and labels.dtype.isnative and labels.itemsize <= 8
        if self._size or not numeric or scores.dtype not in FLOAT_TYPES:
            return False
        pair = self._labels.pair(np.dtype(np.uint8) if labels.dtype == bool else labels.dtype)
        if pair is None:
            return False
        self._scores = np.empty(_CAPACITY, scores.dtype)
        self._classes = np.empty(_CAPACITY, np.uint8)
        self._pair, self._types = pair, (labels.dtype, scores.dtype)
        return True
