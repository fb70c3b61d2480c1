"""Finds a text table's header: the first line with the wanted names, which gives the delimiter."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from rocstream.errors import InputError, quote
from rocstream.sources import names as naming
from rocstream.sources.files import File
from rocstream.sources.request import Request
from rocstream.spelling import NUMBER_WITH_EITHER_MARK

MOST_TITLE_LINES = 100
SPACES = " "  # any run of spaces and tabs
_DELIMITERS = ",;\t|\x01"  # the last is Hive's
_NUMBER = re.compile(NUMBER_WITH_EITHER_MARK)


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    n_lines: int  # up to its end


class Head:
    """The first lines of a file."""

    def __init__(self, text: bytes, file: File, request: Request) -> None:
        self._lines = io.StringIO(text.decode(errors="replace"), newline="").readlines()
        self._file, self._request = file, request
        keys = list(file.partition)
        self._named = [name for name, _ in request.named() if not naming.split(name, keys)[0]]

    def header(self) -> Header:
        if names := self._request.text.columns:
            return self._given(list(names))
        header, merit = self._best(_DELIMITERS)
        # A title may hold the names between spaces too, so spaces are the last resort.
        if merit[0] < len(self._named) or merit[1] < 2:
            spaced, spaced_merit = self._best(SPACES)
            if spaced_merit[0] > merit[0] or (merit[1] < 2 <= spaced_merit[1] and not merit[0]):
                header = spaced
                self._check_lined_up(header)
        return (
            header._replace(names=["\0", *header.names]) if self._has_row_names(header) else header
        )

    def rows(self, header: Header) -> Iterator[list[str]]:
        """Those under the header that are not blank."""
        return (cells for cells, _ in self._rows(header.n_lines, header.delimiter) if any(cells))

    @property
    def lacks_header(self) -> bool:
        first = next((line for line in self._lines if line.strip()), "")
        cells = re.split(r"[,;|\x01\s]+", first.strip())
        return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= min(len(cells), 3)

    def _rows(self, first: int, delimiter: str) -> Iterator[tuple[list[str], int]]:
        """Each row's cells, and the number of lines up to its end."""
        lines: Iterator[str] = islice(self._lines, first, None)
        if delimiter == SPACES:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                yield [cell.strip() for cell in cells], first + reader.line_num
        except csv.Error:
            return

    def _best(self, delimiters: str) -> tuple[Header, tuple[int, int]]:
        request = self._request
        all_named = len(request.named()) == len(request.columns) + len(request.filters)
        best, most = Header([], ",", 0), (-1, 0)
        for first in range(min(len(self._lines), MOST_TITLE_LINES)):
            for delimiter in delimiters:
                rows = self._rows(first, delimiter)
                cells, n_lines = next(rows, ([], first))
                if cells and cells[0].partition(" ")[0] == "#":  # as numpy.savetxt writes it
                    cells = cells[1:] if delimiter == SPACES else [cells[0][2:], *cells[1:]]
                if delimiter == SPACES and not _starts_table(cells, rows):
                    continue
                found = sum(bool(naming.split(name, cells)[0]) for name in self._named)
                # Where no line has the names, the widest makes the most helpful error.
                merit = (found + len(request.mentioned(cells)), sum(map(bool, cells)))
                if merit > most if most[0] <= 0 else merit[0] > most[0]:
                    best, most = Header(cells, delimiter, n_lines), merit
            if all_named and len(self._named) == most[0]:
                break
        return best, most

    def _given(self, names: list[str]) -> Header:
        first = next((i for i, line in enumerate(self._lines) if line.strip()), 0)
        for delimiter in _DELIMITERS + SPACES:
            cells, n_lines = next(self._rows(first, delimiter), ([], 0))
            if len(cells) == len(names):
                return Header(names, delimiter, n_lines if cells == names else first)
        raise InputError(
            f"{self._file.name} starts with {quote(self._lines[first].strip())}, which is not the "
            f"{len(names)} cells that columns names. Name every column, in order."
        )

    def _check_lined_up(self, header: Header) -> None:
        """Beside a column without a name, a name of two words would shift those before it."""
        top, *below = self._lines[header.n_lines - 1 :]
        row = next((line for line in below if line.strip()), "")
        indent, cell = len(top) - len(top.lstrip(" ")), re.match(r" *\S+", row)
        if cell and cell.end() < indent and len(next(self.rows(header), ())) == len(header.names):
            raise InputError(
                f"{self._file.name}: the header does not line up with the rows, so a name may hold "
                "a space. Rename that column, or save the table as CSV."
            )

    def _has_row_names(self, header: Header) -> bool:
        """R's write.table starts each row with a name of its own, and the header without."""
        own = self._rows(header.n_lines, header.delimiter)
        if len(next(own, ([], 0))[0]) != len(header.names) + 1:
            return False
        rows = list(self.rows(header))
        # Between commas, a decimal comma also makes a cell too many. R would have quoted the name.
        plausible = header.delimiter != "," or self._lines[header.n_lines].startswith('"')
        distinct = len({cells[0] for cells in rows}) == len(rows)
        plausible &= 2 * sum(len(cells) > len(header.names) for cells in rows) > len(rows)
        return plausible and distinct and any(cells[-1] for cells in rows)


def _starts_table(cells: list[str], rows: Iterator[tuple[list[str], int]]) -> bool:
    """Whether the next row is as wide, with or without a row name, and holds a number."""
    following = next((row for row, _ in rows if row), None)
    fits = following is not None and len(following) - len(cells) in (0, 1)
    return following is None or (fits and any(map(_NUMBER.fullmatch, following)))
