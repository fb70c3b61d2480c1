"""What windows are compared with. What every comparison needs is worked out once."""

from dataclasses import replace
from typing import Any

from rocstream.errors import InputError
from rocstream.forks import cached_property
from rocstream.inference.drift import Distribution
from rocstream.inference.expected import Expectation
from rocstream.inference.intervals import interval
from rocstream.metrics.estimate import Interval
from rocstream.metrics.measures import MEASURES, compute
from rocstream.metrics.view import View
from rocstream.monitor.store.session import Session
from rocstream.monitor.window import Window
from rocstream.options import DEFAULT_BINS
from rocstream.state.slices import SliceKey, key_identity
from rocstream.state.state import State


class Reference:
    def __init__(self, window: Window) -> None:
        self._window, self.volume = window, window.volume
        self.labelled, self.scores = View(window.labelled), Distribution(View(window.scores))
        self._intervals: dict[str, Interval] = {}

    @classmethod
    def load(cls, session: Session) -> "Reference | None":
        window = session.load("reference")
        return None if window is None else cls(window)

    @cached_property
    def expectation(self) -> Expectation | None:
        unknown = any(compute(self.labelled, n).reason for n in ("roc_auc", "average_precision"))
        return None if unknown else Expectation(self.labelled)

    def view_for(self, metric: str) -> View:
        return self.labelled if MEASURES[metric].needs_labels else self.scores.view

    def interval(self, metric: str, level: float, **parameters: Any) -> Interval:
        if (key := repr((metric, level, parameters))) not in self._intervals:
            view = self.view_for(metric)
            self._intervals[key] = interval(view, metric, level, widen=True, **parameters)
        return self._intervals[key]

    def sliced(self, by: tuple[str, ...]) -> dict[SliceKey, "Reference"]:
        """A reference for each slice, by its key as text. Without these columns there are none."""
        if not set(by) <= set(self._window.scores.options.by):
            return {}
        slices = self._window.sliced(by)
        return {key_identity(key): Reference(part) for key, part in slices.items()}


def save_reference(session: Session, window: Window) -> None:
    mine, theirs = session.settings.options, window.labelled.options
    for name in ("logits", "lower_is_positive"):
        if getattr(mine, name) != getattr(theirs, name):
            raise InputError(
                f"The reference and the monitor differ in {name}. Evaluate it with "
                f"{name}={getattr(mine, name)}."
            )
    if not View(window.scores).total:
        raise InputError(
            "The reference holds no scores. Pass an evaluation of labelled rows, or the start and "
            "end of windows that have rows."
        )

    def small(state: State) -> State:
        options = replace(state.options, exact=False)
        overall = state.overall.coarsened(DEFAULT_BINS) if not options.edges else state.overall
        # Windows have no sharper bins, and scores are compared on the grid that they share.
        return replace(state, options=options, overall=overall).ordinary()

    session.replace_reference(Window(small(window.labelled), small(window.pending)))
