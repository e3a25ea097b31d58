"""Where an archive or a raster comes from, in a form that can be pickled and opened again in another process."""

import contextlib
import io
import mmap
import os
import shutil
import stat
import tempfile
import threading
import warnings
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Generic, Protocol, TypeVar

from tensorferry import _core
from tensorferry._errors import ConversionWarning, Error
from tensorferry._limits import Limits

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | io.IOBase
"""A path or a URL, the contents of a file, or a binary file object."""


class _SeekingReader:
    """Reads a file object at offsets, for one thread at a time."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._process: int | None = None if isinstance(file, io.BytesIO) else os.getpid()
        self._copy: IO[bytes] | None = None
        file.seek(0, os.SEEK_END)
        self.size: int = file.tell()
        _readers.add(self)

    def __call__(self, offset: int, size: int) -> bytes:
        if self._copy:
            return os.pread(self._copy.fileno(), size, offset)
        if self._process not in (None, os.getpid()):
            raise Error("this file object could not be carried across a fork; open it again in this process")
        with self._lock:
            self._file.seek(offset)
            parts = []
            while size > 0 and (part := self._file.read(size)):
                parts.append(part)
                size -= len(part)
            return b"".join(parts)

    def before_fork(self) -> None:
        """Copies the file to a temporary one, since forked processes would share the position of the original."""
        if self._process is not None and not self._copy:
            with contextlib.suppress(OSError, ValueError), self._lock:
                self._file.seek(0)
                self._copy = _spooled(self._file, self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()  # A thread that held the old lock does not exist in the child.


def _spooled(stream: Any, owner: object) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    weakref.finalize(owner, file.close)
    shutil.copyfileobj(stream, file)
    file.flush()
    return file


_readers: weakref.WeakSet[_SeekingReader] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: list(map(_SeekingReader.before_fork, list(_readers))),
        after_in_child=lambda: list(map(_SeekingReader.after_fork, list(_readers))),
    )


def _plain_descriptor(file: Any) -> int | None:
    """Returns a plain file's descriptor, or None for a wrapper such as GzipFile, whose descriptor has other bytes."""
    file = file.file if isinstance(file, tempfile._TemporaryFileWrapper) else file
    raw = file.raw if type(file) in (io.BufferedReader, io.BufferedRandom) else file
    return raw.fileno() if type(raw) is io.FileIO and raw.readable() and raw.seekable() else None


def _is_stream(file: Any) -> bool:
    """Tells whether a file object can be read only from start to end. On Windows, a pipe claims that it can seek."""
    if not hasattr(file, "seek") or not getattr(file, "seekable", lambda: True)():
        return True
    descriptor = _plain_descriptor(file)
    return descriptor is not None and stat.S_ISFIFO(os.fstat(descriptor).st_mode)


def names_a_folder(path: str) -> bool:
    """Tells whether a path ends in a slash, or on Windows in a backslash."""
    return path.endswith(("/", os.sep))


def anchored(path: str | os.PathLike[str]) -> str:
    """Returns an absolute path, so that it is the same from any working folder. A URL is returned unchanged."""
    text = os.fsdecode(path)
    return text if _core.is_url(text) else str(Path(text).absolute())


_Opened = TypeVar("_Opened", bound=_core.Archive | _core.Raster, covariant=True)


class Opener(Protocol[_Opened]):
    """A picklable function that opens a source. The extension reads its `limits`, `allow_inexact` and `verify`."""

    def __call__(self, place: str | _core.Source, /) -> _Opened: ...


@dataclass(frozen=True)
class ArchiveOpener:
    limits: Limits
    parts: bool = False
    quantization_config: str = ""
    reads_all: bool = False
    allow_inexact: bool = False
    verify: bool = True

    def __call__(self, place: str | _core.Source, /) -> _core.Archive:
        return _core.open_archive(place, self)


class Origin(Generic[_Opened]):
    """An open archive or raster, with the path or the contents from which another process can open it again."""

    def __init__(self, source: Source, opener: Opener[_Opened]) -> None:
        self.opener = opener
        self.path: str | None = None
        self.by_path = isinstance(source, str | os.PathLike)
        self._contents: Any = None
        self.files: list[str] = []
        self.opened = opener(self._place_of(source))
        if isinstance(self.opened, _core.Archive):
            if not self.by_path:
                self.opened.add_origins(self.files)
            self.files = self.opened.files() or self.files
        self._stamps: object = (
            self.opened.version
            if self.path and _core.is_url(self.path)
            else [(status.st_size, status.st_mtime_ns) for status in map(os.stat, self.files)]
        )

    def _place_of(self, source: Any) -> str | _core.Source:
        if isinstance(source, str | os.PathLike):
            self.path = anchored(source)
            self.files = [_core.without_secrets(self.path)]
            return os.fsdecode(source)
        if type(source) is io.BytesIO:
            source = source.getvalue()
        if isinstance(source, bytes | bytearray | memoryview):
            self._contents = source
            return _core.buffer_source(source)
        if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
            raise TypeError(f"a source is a path, a URL, bytes or a binary file object, not {type(source).__name__}")
        return self._source_for(source)

    def _source_for(self, file: Any) -> _core.Source:
        name = file.name if isinstance(getattr(file, "name", None), str) else "<file>"
        if _is_stream(file):
            file = _spooled(file, self)
        descriptor = _plain_descriptor(file)
        if descriptor is None:
            self._contents = _SeekingReader(file)
            return _core.callback_source(name, self._contents.size, self._contents)

        file.flush()
        if os.path.exists(name) and os.path.samestat(os.stat(name), os.fstat(descriptor)):
            self.path = str(Path(name).absolute())
            self.files = [self.path]
        else:
            self._contents = io.FileIO(os.dup(descriptor))
            weakref.finalize(self, self._contents.close)
        return _core.descriptor_source(descriptor, name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles a file as its path, and any other source as its contents."""
        contents = self._contents
        if isinstance(contents, _SeekingReader):
            contents = contents(0, contents.size)
        elif isinstance(contents, io.FileIO):
            with mmap.mmap(contents.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                contents = mapped[:]
        elif contents is not None:
            contents = bytes(contents)
        return _reopen, (self.path or contents, self.opener, self._stamps if self.path else None)


ArchiveOrigin = Origin[_core.Archive]


def _reopen(source: Source, opener: Opener[_Opened], stamps: object) -> Origin[_Opened]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConversionWarning)  # The first open has already given the warnings.
        origin = Origin(source, opener)
    if stamps is not None and origin._stamps != stamps:
        raise Error(f"{_core.without_secrets(str(source))!r} has changed since the pickled handle opened it")
    return origin
