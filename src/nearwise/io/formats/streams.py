"""Cutting a long stream of text into pieces that end where rows do."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO

from nearwise.errors import InputError
from nearwise.io.formats.sources import PACKED, unpack
from nearwise.io.limits import MAX_CELL_BYTES, check_unpacked

BLOCK = 1 << 20


class Stream:
    """A file whose first bytes, `head`, have been read already. `done` counts the bytes used."""

    def __init__(self, name: str, head: bytes, file: IO[bytes]) -> None:
        self.name, self.head, self.file = name, io.BytesIO(head), file
        self.packed, self.done = head.startswith(PACKED), 0

    def read(self, size: int) -> bytes:
        block = self.head.read(size) or self.file.read(size)
        self.done += len(block)
        return block

    def blocks(self) -> Iterator[bytes]:
        """The file's unpacked bytes."""
        if not self.packed:
            yield from iter(lambda: self.read(BLOCK), b"")
            return
        size = 0
        for block in unpack(self.name, self.head.getvalue(), self):
            size += len(block)
            check_unpacked(self.name, size, self.done, "Unpack it first.", streamed=True)
            yield block

    def check_head(self) -> None:
        """Refuse a file that is packed past the limit now, not after hours of work on it."""
        if self.packed:
            head, size = self.head.getvalue(), 0
            for block in _until_damaged(unpack(self.name, head, io.BytesIO(head))):
                size += len(block)
                check_unpacked(self.name, size, len(head), "Unpack it first.")


def _until_damaged(blocks: Iterator[bytes]) -> Iterator[bytes]:
    with suppress(InputError):  # The head of a file is cut short.
        yield from blocks


def pieces(
    name: str, blocks: Iterable[bytes], size: int, quote: bytes
) -> Iterator[tuple[bytes, bool]]:
    """Pieces of about `size` bytes, each with whether more follow. The last is never tiny."""
    held = bytearray()
    for block in blocks:
        held += block
        while len(held) > size + size // 8:
            end = _row_end(held, size, quote)
            if not end:
                raise InputError(
                    f"{name} has a line longer than the limit of {size:,} bytes. "
                    "Check that it is a table."
                )
            yield bytes(memoryview(held)[:end]), True
            del held[:end]
    yield bytes(held), False


def _row_end(held: bytearray, size: int, quote: bytes) -> int:
    """The end of the last line before `size` that is not inside a quoted cell; 0 if none ends."""
    newline = b"\n" if held.find(b"\n", 0, size) >= 0 else b"\r"
    last = end = held.rfind(newline, 0, size) + 1
    inside = bool(quote) and held.find(quote, 0, end) >= 0 and held.count(quote, 0, end) % 2
    while inside and end > max(0, last - MAX_CELL_BYTES):
        earlier = held.rfind(newline, 0, end - 1) + 1
        inside ^= held.count(quote, earlier, end) % 2
        end = earlier
    # A quote that is open for longer than any cell is an ordinary character, as in 5" nails.
    return last if inside or not end else end
