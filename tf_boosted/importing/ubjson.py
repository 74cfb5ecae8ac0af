"""Decodes Universal Binary JSON. Typed arrays of numbers become NumPy arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np

_NUMBERS: dict[bytes, np.dtype] = {
    b"i": np.dtype("i1"),
    b"U": np.dtype("u1"),
    b"I": np.dtype(">i2"),
    b"l": np.dtype(">i4"),
    b"L": np.dtype(">i8"),
    b"d": np.dtype(">f4"),
    b"D": np.dtype(">f8"),
}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}
_MAX_NESTING = 32


class _Decoder:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self.at = 0

    def _take(self, size: int) -> bytes:
        if size > len(self._content) - self.at:
            raise ValueError(f"its UBJSON is cut short after byte {self.at}.")
        self.at += size
        return self._content[self.at - size : self.at]

    def _skip(self, marker: bytes) -> bool:
        found = self._content.startswith(marker, self.at)
        self.at += found
        return found

    def _numbers(self, marker: bytes, count: int) -> np.ndarray:
        if marker not in _NUMBERS:
            raise ValueError(f"its UBJSON has the unexpected type {marker!r} near byte {self.at}.")
        dtype = _NUMBERS[marker]
        return np.frombuffer(self._take(count * dtype.itemsize), dtype)

    def _length(self) -> int:
        length = self._numbers(self._take(1), 1).item()
        if not isinstance(length, int) or length < 0:
            raise ValueError(f"its UBJSON has the length {length} near byte {self.at}.")
        return length

    def _text(self) -> str:
        return self._take(self._length()).decode()

    def _members(self, end: bytes) -> Iterator[object]:
        """Yields once for each member of a container that has a count or an end marker."""
        if self._skip(b"#"):
            yield from range(self._length())
        else:
            while not self._skip(end):
                yield None

    def value(self, depth: int = 0) -> Any:
        if depth > _MAX_NESTING:
            raise ValueError(f"its UBJSON is nested over {_MAX_NESTING} deep.")
        marker = self._take(1)
        if marker == b"{":
            return {self._text(): self.value(depth + 1) for _ in self._members(b"}")}
        if marker == b"[" and self._skip(b"$"):
            item = self._take(1)
            if not self._skip(b"#"):
                raise ValueError(f"its UBJSON has a typed array without a count at byte {self.at}.")
            return self._numbers(item, self._length())
        if marker == b"[":
            return [self.value(depth + 1) for _ in self._members(b"]")]
        if marker == b"S":
            return self._text()
        return _CONSTANTS[marker] if marker in _CONSTANTS else self._numbers(marker, 1).item()


def decode(content: bytes) -> Any:
    decoder = _Decoder(content)
    value = decoder.value()
    if decoder.at != len(content):
        raise ValueError(f"its UBJSON ends at byte {decoder.at} of {len(content)}.")
    return value
