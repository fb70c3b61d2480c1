"""Walks delimited text by its quotes: where it may be cut for threads, and what is padding."""

import numpy as np

from rocstream.kernels.jit import Array, kernel

_QUOTE, _LINE_FEED, _RETURN, _SPACE, _TAB = b'"\n\r \t'


@kernel()
def last_row_end(text: Array, delimiter: int, escape: int) -> tuple[int, int, bool]:
    """Where the last whole row ends, and where a quote stays open (or -1).

    The last value says that the quote is surely a stray: lines later, it closes in mid-cell.
    """
    end, opened, spans_lines = 0, -1, False
    previous, i = _LINE_FEED, 0
    while i < len(text):
        byte = text[i]
        if byte == escape and opened >= 0:
            i += 1
        elif opened < 0:
            if byte in (_LINE_FEED, _RETURN):
                end = i + 1
            elif byte == _QUOTE and (previous == delimiter or previous in (_LINE_FEED, _RETURN)):
                opened, spans_lines = i, False
        elif byte == _QUOTE:
            following = text[i + 1] if i + 1 < len(text) else _LINE_FEED
            if following == _QUOTE:
                i += 1
            elif spans_lines and not (following == delimiter or following <= _SPACE):
                return end, opened, True
            else:
                opened = -1
        elif byte in (_LINE_FEED, _RETURN):
            spans_lines = True
        previous = byte
        i += 1
    return end, opened, False


@kernel()
def single_spaced(text: Array) -> Array:
    """Columns that are lined up with spaces or tabs, with one space between them."""
    out = np.empty(len(text), np.uint8)
    n, quoted, starts_line, gap = 0, False, True, False
    for byte in text:
        if not quoted and byte in (_SPACE, _TAB):
            gap = True
            continue
        ends_line = not quoted and byte in (_LINE_FEED, _RETURN)
        if gap and not (starts_line or ends_line):
            out[n] = _SPACE
            n += 1
        if byte == _QUOTE:
            quoted = not quoted and (gap or starts_line or out[n - 1] == _QUOTE)
        out[n] = byte
        n, starts_line, gap = n + 1, ends_line, False
    return out[:n]


@kernel()
def unescaped(text: Array, escape: int) -> Array:
    """With quotes doubled in place of escaped. Spark and R escape only inside quotes."""
    out = np.empty(len(text), np.uint8)
    n, i, quoted = 0, 0, False
    while i < len(text):
        byte, following = text[i], text[min(i + 1, len(text) - 1)]
        escapes = (following == _QUOTE) | (following == escape)
        if quoted and byte == escape and escapes and i + 1 < len(text):
            out[n], out[n + 1] = following, following
            n, i = n + 1 + (following == _QUOTE), i + 2
            continue
        quoted ^= byte == _QUOTE
        out[n] = byte
        n, i = n + 1, i + 1
    return out[:n]
