"""Finds where delimited text may be cut, so that threads can parse the blocks."""

from rocstream.kernels.jit import Array, kernel

_QUOTE, _LINE_FEED, _RETURN, _SPACE = b'"\n\r '


@kernel()
def last_row_end(text: Array, delimiter: int) -> tuple[int, int, bool]:
    """Where the last whole row ends, and where a quote stays open (or -1).

    The last value says that the quote is surely a stray: lines later, it closes in mid-cell.
    """
    end, opened, spans_lines = 0, -1, False
    previous, i = _LINE_FEED, 0
    while i < len(text):
        byte = text[i]
        if opened < 0:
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
