"""Bytes to text."""

import codecs
import logging
from collections.abc import Iterator
from itertools import chain

from bs4.dammit import EncodingDetector, UnicodeDammit

from nearwise.errors import InputError, option
from nearwise.io.formats.sources import Source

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
    # Any other is a guess by chardet or charset-normalizer, which the decoder asks if installed.
    is_known = found in ("utf-8", "cp1252", decoded.detector.sniffed_encoding)
    if source.raw and (decoded.contains_replacement_characters or not is_known):
        raise InputError(
            f"{source.name} is not text in UTF-8, UTF-16 or Windows-1252, nor any other kind of "
            f"table that nearwise reads. If it is text, give its {option('encoding')}."
        )
    marked = source.raw.startswith(codecs.BOM_UTF8)
    return decoded.unicode_markup or "", "utf-8-sig" if marked else found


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
