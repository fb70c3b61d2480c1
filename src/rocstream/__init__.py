"""Evaluate binary classifiers on data larger than memory, with hard error bounds.

>>> import rocstream as rs
>>> rs.evaluate_stream({"label": [0, 1, 0, 1], "score": [0.1, 0.4, 0.5, 0.8]}).roc_auc()
0.75
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rocstream.errors import InputError, RocstreamError

if TYPE_CHECKING:
    from rocstream.comparison import Comparison, load
    from rocstream.evaluating import compare, evaluate, evaluate_stream
    from rocstream.evaluation import Evaluation
    from rocstream.evaluator import Evaluator, merge
    from rocstream.metrics.confusion import Confusion
    from rocstream.metrics.cost import CostCurve
    from rocstream.metrics.estimate import Estimate, Interval
    from rocstream.monitor import Monitor

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "Confusion",
    "CostCurve",
    "Estimate",
    "Evaluation",
    "Evaluator",
    "InputError",
    "Interval",
    "Monitor",
    "RocstreamError",
    "compare",
    "evaluate",
    "evaluate_stream",
    "load",
    "merge",
]

# Imported on first use, so that `rocstream --help` loads neither Numba nor Arrow.
_HOMES = {
    "Comparison": "comparison",
    "Confusion": "metrics.confusion",
    "CostCurve": "metrics.cost",
    "Estimate": "metrics.estimate",
    "Evaluation": "evaluation",
    "Evaluator": "evaluator",
    "Interval": "metrics.estimate",
    "Monitor": "monitor",
    "compare": "evaluating",
    "evaluate": "evaluating",
    "evaluate_stream": "evaluating",
    "load": "comparison",
    "merge": "evaluator",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rocstream' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"rocstream.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
