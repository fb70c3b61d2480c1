"""Draws results with matplotlib. docs/plots.md lists the keywords."""

from collections.abc import Iterator
from contextlib import contextmanager

from rocstream.errors import RocstreamError


@contextmanager
def plot_extra() -> Iterator[None]:
    """Around imports that need the `plot` extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise RocstreamError(
            f"Plots and reports need {error.name}, from the plot extra. In rocstream's folder, "
            'run: pip install ".[plot]"'
        ) from error


with plot_extra():
    from rocstream.present.plot.painters import draw

__all__ = ["draw", "plot_extra"]
