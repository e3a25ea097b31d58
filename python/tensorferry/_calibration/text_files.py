"""Reads any part of a file of text or of JSON records, without reading the rest."""

import bisect
import codecs
import json
import os
import re
import shutil
import tempfile
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from tensorferry._calibration.records import record_text
from tensorferry._errors import FormatError, LimitError

_BLOCK = 1 << 16
_LONGEST_RECORD = 1 << 26
_CUT_REACH = 128  # A cut moves forward by at most this much to fall between lines or words.
_VALUE_START = re.compile(r"[^ \t\r\n,]")
_NOT_TEXT = "this is not UTF-8 text; unpack or export it, or save it again, as plain text or JSON Lines in UTF-8"


def _cut(text: str, position: int) -> int:
    """Returns the first start of a line near `position`, or else the first end of a word, or else `position`."""
    if 0 < position < len(text):
        for mark, skip in (("\n", 1), (" ", 0)):
            if (found := text.find(mark, position, position + _CUT_REACH)) >= 0:
                return found + skip
    return position


class TextFile:
    """A file of plain text. It is open only during a call, so there may be thousands."""

    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self.size = path.stat().st_size
        self._path = path

    def text(self, begin: int, end: int) -> str:
        """Returns the text that lies at about these bytes. The texts of adjoining ranges adjoin."""
        with self._path.open("rb") as file:
            text = self._decode(file, self._boundary(file, begin), self._boundary(file, end))
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def check(self, end: int) -> None:
        """Raises FormatError for the first fault before about this byte."""
        self.text(0, min(end, self.size))

    def _boundary(self, file: BinaryIO, position: int) -> int:
        if position == 0:
            return 0
        file.seek(position - 1)
        near = file.read(_CUT_REACH)
        cut = _cut(near.decode("latin-1"), 1)
        while cut < len(near) and near[cut] & 0xC0 == 0x80:  # These bytes continue a character.
            cut += 1
        return position - 1 + cut

    def _decode(self, file: BinaryIO, begin: int, end: int) -> str:
        file.seek(begin)
        data = file.read(max(end - begin, 0))
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            position = end - len(error.object) + error.start
            raise FormatError(f"{self._place(file, position)}: {_NOT_TEXT}") from None
        if "\0" in text:
            raise FormatError(f"{self._place(file, begin + data.index(0))}: a zero byte shows that {_NOT_TEXT}")
        return text

    def _place(self, file: BinaryIO, position: int) -> str:
        file.seek(0)
        blocks = (file.read(min(_BLOCK, position - first)) for first in range(0, position, _BLOCK))
        line = 1 + sum(block.count(b"\n") for block in blocks)
        return f"{self.name}: line {line}"


class _JsonLines(TextFile):
    """A file with a record on each line. A record's text counts as spread evenly over the record's bytes."""

    def __init__(self, name: str, path: Path, tokenizer: Any) -> None:
        super().__init__(name, path)
        self._tokenizer = tokenizer

    def text(self, begin: int, end: int) -> str:
        parts = []
        with self._path.open("rb") as file:
            for first, last in self._records(file, begin):
                if first >= end:
                    break
                text = self._record_text(file, first, last, self._tokenizer)
                start, stop = (len(text) * (min(max(at, first), last) - first) // (last - first) for at in (begin, end))
                parts.append(text[_cut(text, start) : _cut(text, stop)])
        return "".join(parts)

    def check(self, end: int) -> None:
        with self._path.open("rb") as file:
            for first, last in self._records(file, 0):
                if first > end:
                    break
                self._record_text(file, first, last, None)

    def _records(self, file: BinaryIO, position: int) -> Iterator[tuple[int, int]]:
        """Yields the byte range of the record at `position`, and of each that follows."""
        first = position
        while first > 0 and position - first <= _LONGEST_RECORD:
            start = file.seek(max(first - _BLOCK, 0))
            found = file.read(first - start).rfind(b"\n")
            first = start + found + 1
            if found >= 0:
                break
        while True:
            file.seek(first)
            length = len(file.readline(_LONGEST_RECORD + 1))
            if length > _LONGEST_RECORD:
                raise self._too_long(file, first)
            if not length:
                return
            yield first, first + length
            first += length

    def _too_long(self, file: BinaryIO, position: int) -> LimitError:
        return LimitError(f"{self._place(file, position)}: a record is longer than {_LONGEST_RECORD >> 20} MiB")

    def _not_json(self, file: BinaryIO, position: int, error: json.JSONDecodeError) -> FormatError:
        return FormatError(f"{self._place(file, position)}: this is not JSON ({error.msg.removesuffix(' at')})")

    def _record_text(self, file: BinaryIO, first: int, last: int, tokenizer: Any) -> str:
        source = self._decode(file, first, last)
        if not source.strip():
            return ""
        try:
            text = record_text(json.loads(source), tokenizer)
        except json.JSONDecodeError as error:
            raise self._not_json(file, first, error) from None
        except (ValueError, RecursionError) as error:
            raise FormatError(f"{self._place(file, first)}: {error}") from None
        # JSON can spell half of a surrogate pair, which scraped text often has and no tokenizer takes.
        return text.encode(errors="replace").decode()


class _JsonValues(_JsonLines):
    """A file with a list of records, or with records that follow each other and may each span lines."""

    def __init__(self, name: str, path: Path, tokenizer: Any) -> None:
        super().__init__(name, path, tokenizer)
        self._firsts, self._lasts = array("q"), array("q")
        TextFile(name, path).check(_BLOCK)
        position, mark = _first_mark(path)
        self._is_in_list = mark == b"["
        with path.open("rb") as file:
            self._index(file, position + self._is_in_list)

    def _records(self, file: BinaryIO, position: int) -> Iterator[tuple[int, int]]:
        for index in range(bisect.bisect_right(self._lasts, position), len(self._lasts)):
            yield self._firsts[index], self._lasts[index]

    def _index(self, file: BinaryIO, position: int) -> None:
        """Finds each record's bytes, in one pass that holds only a window of the file."""
        length = _BLOCK
        while position < self.size:
            if length > _LONGEST_RECORD:
                raise self._too_long(file, position)
            used = self._index_window(file, position, length)
            position, length = position + used, length if used else 2 * length
        if self._is_in_list:
            raise FormatError(f"{self._place(file, self.size)}: the file ends inside its list of records")

    def _index_window(self, file: BinaryIO, position: int, length: int) -> int:
        """Notes the whole records among `length` bytes, and returns how many bytes that has used."""
        file.seek(position)
        # JSON's syntax is ASCII, so the bytes parse alike as Latin-1, in which offsets count bytes.
        window, decoder, end = file.read(length).decode("latin-1"), json.JSONDecoder(), 0
        while found := _VALUE_START.search(window, end):
            if self._is_in_list and found[0] == "]":
                end, self._is_in_list = found.end(), False
                continue
            try:
                end = decoder.raw_decode(window, found.start())[1]
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or error.pos > length - _CUT_REACH
                if is_cut and position + length < self.size:
                    return found.start()
                raise self._not_json(file, position + error.pos, error) from None
            except (ValueError, RecursionError) as error:
                raise FormatError(f"{self._place(file, position + found.start())}: {error}") from None
            self._firsts.append(position + found.start())
            self._lasts.append(position + end)
        return len(window)


def _first_mark(path: Path) -> tuple[int, bytes]:
    """Returns the offset of the first byte that is neither white space nor a byte order mark, and that byte."""
    with path.open("rb") as file:
        head = file.read(_BLOCK)
    rest = head.removeprefix(codecs.BOM_UTF8).lstrip()
    return len(head) - len(rest), rest[:1]


def _starts_with_records(path: Path) -> bool:
    """Tells whether each of a file's first lines is a record in a form that `record_text` knows."""
    with path.open("rb") as file:
        lines = [file.readline(_LONGEST_RECORD) for _ in range(3)]
    try:
        for line in filter(bytes.strip, lines):
            record_text(json.loads(line), None)
    except (ValueError, RecursionError):
        return False
    return True


def open_text(path: str | os.PathLike[str], tokenizer: Any, scratch: Path) -> TextFile:
    """Opens a file of any of the forms. What comes through a pipe is first copied into the folder `scratch`."""
    name, source = os.fspath(path), Path(path)
    suffix = source.suffix.lower()
    if not source.is_file():
        with source.open("rb") as pipe, tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
            shutil.copyfileobj(pipe, copy)
        source = Path(copy.name)
    mark = _first_mark(source)[1]
    if suffix in (".jsonl", ".ndjson"):
        is_list = mark == b"[" and not _starts_with_records(source)
        return (_JsonValues if is_list else _JsonLines)(name, source, tokenizer)
    if mark == b"{" and _starts_with_records(source):
        return _JsonLines(name, source, tokenizer)
    return _JsonValues(name, source, tokenizer) if suffix == ".json" else TextFile(name, source)
