"""A mapping that forgets, so that memory stays flat."""

from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """It keeps at least the `most` latest entries, and at most twice as many."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._new: dict[str, T] = {}
        self._old: dict[str, T] = {}

    def get(self, key: str) -> T | None:
        return self._new.get(key) or self._old.get(key)

    def setdefault(self, key: str, value: T) -> T:
        if key in self._old:
            return self._new.get(key) or self._old[key]
        value = self._new.setdefault(key, value)
        if len(self._new) >= self._most:
            self._new, self._old = {}, self._new
        return value

    def put(self, key: str, value: T) -> None:
        self._new[key] = value
        if len(self._new) >= self._most:
            self._new, self._old = {}, self._new
