"""The confusion matrix."""

from functools import partial

import numpy as np

from rocstream.metrics.confusion import Confusion
from rocstream.metrics.counts import ratio
from rocstream.present.plot.canvas import Canvas, Style
from rocstream.present.wording import count

_CLASSES = ("Positive", "Negative")
_LUMINANCE = (0.299, 0.587, 0.114)


def matrix(confusion: Confusion, canvas: Canvas) -> None:
    """Shaded by the share of each class, so that a rare class does not come out blank."""
    ax, title = canvas.ax, canvas.style.pop("label", None)
    cells = [[confusion.tp, confusion.fn], [confusion.fp, confusion.tn]]
    shares = ratio(cells, np.sum(cells, axis=1, keepdims=True))
    look: Style = {"cmap": "Blues", "vmin": 0, "vmax": 1, "edgecolors": "white", "linewidth": 2}
    mesh = ax.pcolormesh(np.nan_to_num(shares), **look | canvas.style)
    colors = mesh.to_rgba(np.nan_to_num(shares))
    for (row, column), share in np.ndenumerate(shares):
        color = "black" if colors[row, column, :3] @ _LUMINANCE > 0.5 else "white"
        write = partial(ax.text, column + 0.5, ha="center", color=color)
        write(row + 0.47, count(cells[row][column]), va="bottom", size="large")
        if not np.isnan(share):
            write(row + 0.53, f"{share:.1%} of\n{_CLASSES[row].lower()}s", va="top", size="small")
    ax.set_xticks([0.5, 1.5], ["Flagged", "Not flagged"])
    ax.set_yticks([0.5, 1.5], _CLASSES, rotation=90, va="center")
    ax.set(ylim=(2, 0), xlabel=f"At a threshold of {confusion.threshold:g}", ylabel="True class")
    ax.tick_params(length=0)
    ax.grid(False)
    ax.spines[:].set_visible(False)
    if title:
        ax.set_title(title)
