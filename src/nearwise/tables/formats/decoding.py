"""Bytes to text."""

import codecs
import logging
from collections.abc import Iterator
from itertools import chain

from bs4.dammit import EncodingDetector, UnicodeDammit

from nearwise.errors import InputError, option
from nearwise.tables.formats.sources import Source

# The decoder logs what `decode` reports itself.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def decode(source: Source, encoding: str | None) -> tuple[str, str]:
    """The file's text, and the name of its encoding."""
    if encoding:
        try:
            return source.raw.decode(encoding).removeprefix("\ufeff"), encoding
        except (LookupError, ValueError) as error:
            raise InputError(
                f"{source.name} cannot be read with {option('encoding', encoding)} "
                f"({error}). Try utf-8, cp1252 or utf-16."
            ) from error
    decoded = UnicodeDammit(source.raw, user_encodings=["utf-8", "cp1252"])
    found = decoded.original_encoding or "utf-8"
    if decoded.contains_replacement_characters or not found.startswith("utf"):
        _refuse_damaged_utf8(source)
    if source.raw and decoded.contains_replacement_characters:
        raise InputError(
            f"{source.name} is not text in UTF-8, UTF-16 or Windows-1252, nor any other kind of "
            f"table that nearwise reads. If it is text, give its {option('encoding')}."
        )
    marked = source.raw.startswith(codecs.BOM_UTF8)
    return decoded.unicode_markup or "", "utf-8-sig" if marked else found


def _refuse_damaged_utf8(source: Source) -> None:
    """Refuse a file that is partly UTF-8, since in any other encoding its é would become Ã©."""
    valid = source.raw.decode(errors="ignore")
    if valid.isascii() or b"\0" in source.raw:
        return
    accents = len(valid) - len(valid.encode("ascii", "ignore"))
    if 10 * accents < len(source.raw) - len(valid.encode()):
        return  # So few arise by chance, as from the last two bytes of „Fuß“.
    try:
        source.raw.decode()
    except UnicodeDecodeError as error:
        line = source.lines_before + len(source.raw[: error.end].splitlines())
        raise InputError(
            f"{source.name}, line {line}: the byte 0x{source.raw[error.start]:02X} is not UTF-8, "
            "though other characters in the file are. Correct it or, if the whole file is in "
            f"another encoding, name that, as in {option('encoding', 'cp1252')}."
        ) from None


def with_byte_newlines(name: str, blocks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """The blocks in an encoding whose line ends are single bytes, which UTF-16's are not."""
    first = next(blocks, b"")
    rest, marked = EncodingDetector.strip_byte_order_mark(first)
    if not encoding and marked in (None, "utf-8"):
        yield from chain([first], blocks)
        return
    try:
        texts = codecs.iterdecode(
            chain([first if encoding else rest], blocks), encoding or str(marked)
        )
        yield from (text.encode() for text in texts)
    except InputError:
        raise
    except (LookupError, ValueError, TypeError) as error:
        raise InputError(f"{name} cannot be read as {encoding or marked} ({error}).") from error
