"""Writing files."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

from tensorferry import _core, _frameworks, _metadata
from tensorferry._archive import Archive, origin_of
from tensorferry._arguments import DTypeLike, Globs, Progress, as_list, dtype_name, progress_callback, thread_count
from tensorferry._limits import Limits
from tensorferry._origin import Source
from tensorferry._tensor import Tensor

Path = str | os.PathLike[str]


class ConvertedTensor(NamedTuple):
    """A tensor as it was written."""

    name: str
    shape: tuple[int, ...]
    source_encoding: str
    encoding: str
    nbytes: int


@dataclass(frozen=True, repr=False)
class Report:
    """What a conversion wrote, or what a dry run would write. `files` gives the size of each path."""

    format: str
    tensors: list[ConvertedTensor]
    files: dict[str, int]

    def __repr__(self) -> str:
        size = _core.format_size(sum(self.files.values()))
        return f"<tensorferry.Report {self.format}, {len(self.tensors)} tensors, {size}>"


class Options:
    """The keywords of `convert` and `save`, in the form that the extension reads."""

    def __init__(
        self,
        archive: _core.Archive,
        *,
        dtype: DTypeLike = None,
        quantize: str | None = None,
        pure: bool = False,
        allow_requantize: bool = False,
        include: Globs = None,
        exclude: Globs = None,
        rename: Mapping[str, str] | Iterable[tuple[str, str]] | None = None,
        metadata: Mapping[str, Any] | None = None,
        max_shard_size: int | str | None = None,
        to: str | None = None,
        compress: bool = False,
        raw: bool = False,
        threads: int | None = None,
        dry_run: bool = False,
        sync: bool = False,
        quiet: bool = False,
        progress: Progress = None,
        limits: Limits | None = None,
    ) -> None:
        self.dtype, self.quantize, self.to = dtype_name(dtype), quantize or "", to or ""
        self.pure, self.allow_requantize, self.compress, self.raw = pure, allow_requantize, compress, raw
        self.include, self.exclude = as_list(include), as_list(exclude)
        self.rename = [_as_pair(pair) for pair in (rename.items() if isinstance(rename, Mapping) else as_list(rename))]
        self.metadata = [_metadata.edit_for(k, v, archive.metadata_type(k)) for k, v in (metadata or {}).items()]
        self.max_shard_size = 0 if max_shard_size is None else _core.parse_size(str(max_shard_size))
        self.threads, self.dry_run, self.sync = thread_count(threads), dry_run, sync
        self.progress, self.limits = None if quiet else progress, limits or Limits()


def _as_pair(rename: Any) -> tuple[str, str]:
    """Takes the command line's "FROM=TO" too."""
    old, new = rename.split("=", 1) if isinstance(rename, str) else rename
    return old, new


def _write(archive: _core.Archive, dst: Path | None, options: Options) -> Report | bytes:
    with progress_callback(options.progress) as on_progress:
        report, contents = _core.convert(archive, None if dst is None else os.fsdecode(dst), options, on_progress)
    if dst is None and not options.dry_run:
        return contents
    return Report(report[0], [ConvertedTensor(*tensor) for tensor in report[1]], report[2])


@overload
def convert(
    src: Source | Archive, dst: Path, dtype: DTypeLike = ..., quantize: str | None = ..., **options: Any
) -> Report: ...
@overload
def convert(
    src: Source | Archive, dst: None = ..., dtype: DTypeLike = ..., quantize: str | None = ..., **options: Any
) -> bytes: ...
def convert(
    src: Source | Archive, dst: Path | None = None, dtype: DTypeLike = None, quantize: str | None = None, **options: Any
) -> Report | bytes:
    """Writes `src` in the format that `dst` ends in, in constant memory. `dst` appears whole or not at all.

    A `dst` that ends in "/" is a Hugging Face folder. With no `dst`, returns the file's bytes, in the format `to`.

    The options are the command line's: `pure`, `allow_requantize`, `include` and `exclude` (a glob or several),
    `rename` (a dict, or pairs), `metadata` (a dict), `max_shard_size` (bytes, or "5GB"), `to`, `compress`, `raw`,
    `threads`, `dry_run` and `sync`. `limits` is a Limits. `progress` is True, or a function of the bytes done and the
    total.
    """
    archive = origin_of(src, options.get("limits")).archive
    return _write(archive, dst, Options(archive, dtype=dtype, quantize=quantize, **options))


@overload
def save(
    dst: Path,
    tensors: Mapping[str, Any],
    metadata: Mapping[str, Any] | None = ...,
    dtype: DTypeLike = ...,
    quantize: str | None = ...,
    **options: Any,
) -> Report: ...
@overload
def save(
    dst: None,
    tensors: Mapping[str, Any],
    metadata: Mapping[str, Any] | None = ...,
    dtype: DTypeLike = ...,
    quantize: str | None = ...,
    **options: Any,
) -> bytes: ...
def save(
    dst: Path | None,
    tensors: Mapping[str, Any],
    metadata: Mapping[str, Any] | None = None,
    dtype: DTypeLike = None,
    quantize: str | None = None,
    **options: Any,
) -> Report | bytes:
    """Writes arrays in the format that `dst` ends in, straight from their own memory.

    An array is anything with DLPack or the buffer protocol, with any strides, or a lazy Tensor, whose quantized blocks
    are copied as they are. Tied tensors are written under each name. With no `dst`, returns the bytes of a safetensors
    file, or of the format `to`. The options are those of `convert`.
    """
    if not hasattr(tensors, "items"):
        raise TypeError(f"tensors must be a mapping from names to arrays, not {type(tensors).__name__}")
    archive = _core.Archive()
    for name, value in tensors.items():
        archive.add(value._core.renamed(name) if isinstance(value, Tensor) else _frameworks.borrow(name, value))
    if dst is None and not options.get("to"):
        options["to"] = "safetensors"
    return _write(archive, dst, Options(archive, metadata=metadata, dtype=dtype, quantize=quantize, **options))
