"""Cuts the vast texts out of a JUnit file before lxml sees it.

lxml holds each text and CDATA section whole, however it is driven. expat gives them in pieces,
and is far slower, so only a file that needs it takes this way.
"""

from typing import IO
from xml.parsers import expat
from xml.sax.saxutils import XMLGenerator
from xml.sax.xmlreader import AttributesImpl

BLOCK = 4 * 2**20
KEPT = 30_000
"""Characters at each end of a text."""


def has_long_text(file: IO[bytes]) -> bool:
    """Whether a whole block may lie within one testcase. Otherwise, no text fills two."""
    while len(block := file.read(BLOCK)) == BLOCK:
        if b"<testcase" not in block:
            return True
    return False


def copy_shortened(file: IO[bytes], copy: IO[bytes]) -> None:
    """The copy is damaged where the file is. Raises `ValueError` for an encoding like Shift JIS."""
    writer = _Shortener(copy, "utf-8")
    parser = expat.ParserCreate()
    parser.buffer_text, parser.buffer_size = True, 2**20
    parser.StartElementHandler, parser.EndElementHandler = writer.start, writer.end
    parser.CharacterDataHandler = writer.collect
    try:
        while block := file.read(2**20):
            parser.Parse(block)
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        if error.code == expat.errors.codes[expat.errors.XML_ERROR_NO_MEMORY]:
            raise MemoryError from None
        copy.write(b"<")


class _Shortener(XMLGenerator):
    _head = _tail = ""
    _length = 0

    def collect(self, piece: str) -> None:
        room = KEPT - len(self._head)
        self._head += piece[:room]
        self._tail = (self._tail + piece[room:])[-KEPT:]
        self._length += len(piece)

    def start(self, name: str, attributes: dict[str, str]) -> None:
        self._write_text()
        self.startElement(name, AttributesImpl(attributes))

    def end(self, name: str) -> None:
        self._write_text()
        self.endElement(name)

    def _write_text(self) -> None:
        lost = self._length - 2 * KEPT
        middle = f"\n[... {lost:,} characters left out ...]\n" if lost > 0 else ""
        self.characters(self._head + middle + self._tail)
        self._head, self._tail, self._length = "", "", 0
