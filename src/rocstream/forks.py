"""Locks that a fork does not inherit while held, since their holder does not come along."""

import functools
import os
from contextlib import nullcontext
from threading import Lock
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")


class ForkSafeLock:
    """For state that is whole between any two statements."""

    def __init__(self) -> None:
        self.renew()
        _LOCKS.add(self)

    def renew(self) -> None:
        self._lock = Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class cached_property(functools.cached_property[T]):
    """Python 3.11's holds one lock for all instances, which also keeps threads waiting."""

    def __set_name__(self, owner: type[Any], name: str) -> None:
        super().__set_name__(owner, name)
        self.lock: Any = nullcontext()


def _renew_all() -> None:
    for lock in _LOCKS:
        lock.renew()


def around_forks(**hooks: Any) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


_LOCKS: WeakSet[ForkSafeLock] = WeakSet()
around_forks(after_in_child=_renew_all)
