"""What a call to a monitor has added."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# The fields that hold files, each with what is amiss.
PROBLEMS = ("waiting", "failed", "changed", "set_aside")


@dataclass
class Update:
    """What one call added, skipped and left waiting. docs/monitoring.md describes each field.

    >>> import tempfile, rocstream as rs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rs.Monitor(f"{folder}/m.db").update({"time": ["2026-03-01"], "score": [0.2]})
    <Update: 1 added>
    """

    n_added: int = 0
    n_labelled: int = 0
    n_repeated: int = 0
    n_unmatched: int = 0
    added: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    waiting: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    changed: dict[str, str] = field(default_factory=dict)
    n_replaced: int = 0
    n_set_aside: int = 0
    set_aside: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        rows, files = (
            ", ".join(
                f"{n:,} {name.removeprefix('n_').replace('_', ' ')}"
                for name, value in vars(self).items()
                if name.startswith("n_") == counted
                and name != "set_aside"
                and (n := value if counted else len(value))
            )
            for counted in (True, False)
        )
        return (rows or "nothing new") + (f" (sources: {files})" if files else "")

    def __repr__(self) -> str:
        return f"<Update: {self}>"


def add_to(update: Update, more: Mapping[str, Any]) -> None:
    """Add counts, names and problems to the fields of their names, and pass over any others."""
    fields = vars(update)
    for name in more.keys() & fields.keys():
        if isinstance(more[name], dict):
            fields[name] |= more[name]
        else:
            fields[name] += more[name]
