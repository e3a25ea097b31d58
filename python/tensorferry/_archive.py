"""Opening and loading files."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from tensorferry import _core, _frameworks
from tensorferry._arguments import DTypeLike, Globs, Pairs, Progress, dtype_name, progress_callback, thread_count
from tensorferry._devices import Place, Stream, with_room
from tensorferry._limits import Limits
from tensorferry._origin import ArchiveOpener, ArchiveOrigin, Origin, Source
from tensorferry._tensor import Tensor

# With copy=None, tensors of fewer bytes are copied, since the system limits a process's number of memory mappings.
_WORTH_A_MAPPING = 1 << 16

QuantizationConfig = Mapping[str, Any] | str | None
"""Keys that replace those of a quantized checkpoint's config, as a dict or as JSON."""


class _Attachments(Mapping[str, bytes]):
    def __init__(self, archive: _core.Archive) -> None:
        self._archive = archive
        self._indexes = {name: index for index, name in enumerate(archive.attachment_names())}

    def __getitem__(self, name: str) -> bytes:
        return bytes(_core.read(self._archive.attachment(self._indexes[name]), None, 1, Place()))

    def __contains__(self, name: object) -> bool:
        return name in self._indexes

    def __iter__(self) -> Iterator[str]:
        return iter(self._indexes)

    def __len__(self) -> int:
        return len(self._indexes)

    def __repr__(self) -> str:
        return f"<attachments {list(self)}>"


class Archive(Mapping[str, Tensor]):
    """The tensors of a file, by name, in file order. An Archive is safe across threads, forks and pickling."""

    def __init__(self, origin: ArchiveOrigin) -> None:
        self._open: ArchiveOrigin | None = origin
        self.format: str = origin.opened.format
        """"safetensors", "gguf", "npz", "npy", "pytorch", "sbs", "coreml" or "tiff"."""

    @property
    def _origin(self) -> ArchiveOrigin:
        if (origin := self._open) is None:
            raise ValueError("the archive is closed")
        return origin

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The file's metadata, whose values are strings, numbers, bools and lists of those."""
        return self._origin.opened.metadata()

    @property
    def skipped(self) -> dict[str, str]:
        """What the file holds that is neither a tensor nor metadata, with the reason for each."""
        return self._origin.opened.skipped()

    @property
    def attachments(self) -> Mapping[str, bytes]:
        """The files that go with the weights, such as an SBS file's "tokenizer.model". Each is read on request."""
        return _Attachments(self._origin.opened)

    def describe(self) -> str:
        """Returns what `tensorferry inspect` prints."""
        return self._origin.opened.describe()

    def close(self) -> None:
        """Releases the file. Tensors that were taken from the archive keep the file open, and arrays do not need it."""
        self._open = None

    def __getitem__(self, name: str) -> Tensor:
        if not isinstance(name, str):
            raise KeyError(name)
        return Tensor(self._origin, name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._origin.opened.has(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 (a failed lookup searches for a similar name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._origin.opened.names())

    def __len__(self) -> int:
        return len(self._origin.opened)

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self._origin,)

    def __repr__(self) -> str:
        return f"<tensorferry.Archive {self.format}, {f'{len(self)} tensors' if self._open else 'closed'}>"

    def _repr_html_(self) -> str | None:
        return self._open.opened.describe_html() if self._open else None


def open(
    src: Source,
    parts: bool = False,
    *,
    limits: Limits | None = None,
    quantization_config: QuantizationConfig = None,
    allow_inexact: bool = False,
    verify: bool = True,
) -> Archive:
    """Reads the headers of a file, a Hugging Face folder, a Core ML model, a shard index or a split GGUF.

    `src` is a path; a URL (http, https, s3 or hf) or "ollama:name"; the contents of a file; or a binary file object,
    which is read from its start.

    The format is told from the bytes. No code in the file is ever run. A raster's pixels are the tensor "image", and
    its mask and later pages are further tensors. With `parts`, a raster's overviews are listed too, and a quantized
    checkpoint or a Core ML model lists its stored codes, palettes and scales in place of the decoded weights.

    `allow_inexact` opens a source whose values may come out wrong, with a warning in place of InexactError. With
    `verify=False`, reads of the archive's tensors skip their checksums.
    """
    return Archive(origin_of(src, limits, parts, quantization_config, allow_inexact=allow_inexact, verify=verify))


def origin_of(
    src: Source | Archive,
    limits: Limits | None,
    parts: bool = False,
    config: QuantizationConfig = None,
    reads_all: bool = False,
    *,
    allow_inexact: bool = False,
    verify: bool = True,
) -> ArchiveOrigin:
    if not isinstance(src, Archive):
        text = config if isinstance(config, str) else json.dumps(dict(config)) if config else ""
        return Origin(src, ArchiveOpener(limits or Limits(), bool(parts), text, reads_all, allow_inexact, verify))
    if config or (parts and not getattr(src._origin.opener, "parts", False)):
        raise ValueError(f"the archive is open already; give {'quantization_config' if config else 'parts'} to open()")
    return src._origin


def load(
    src: Source | Archive,
    framework: str = "numpy",
    dtype: DTypeLike = None,
    device: object = "cpu",
    copy: bool | None = True,
    threads: int | None = None,
    *,
    include: Globs = None,
    exclude: Globs = None,
    strip_prefix: str | Iterable[str] | None = None,
    rename: Pairs = None,
    rename_regex: Pairs = None,
    parts: bool = False,
    quantization_config: QuantizationConfig = None,
    progress: Progress = None,
    limits: Limits | None = None,
    stream: Stream = None,
    gpu_decode: bool = True,
    allow_inexact: bool = False,
    verify: bool = True,
) -> dict[str, Any]:
    """Reads every tensor into a dict, in file order, as arrays of "numpy", "torch", "jax" or "mlx".

    Quantized tensors decode to f32. `dtype` casts floating and quantized tensors, and leaves integers and bools alone.
    With `copy=False` the arrays are views of the mapped file, or ValueError is raised if one cannot be; with
    `copy=None` the large ones are views where possible. `include` and `exclude` are globs over whole names.
    `strip_prefix`, `rename` and `rename_regex` then change the names, as in `convert`. `allow_inexact` and `verify` are
    as in `open`.

    On a CUDA `device`, every tensor is a copy. NumPy has no arrays there, so "numpy" gives tensorferry.Array objects.
    `stream` and `gpu_decode` are as in `Tensor.read`.
    """
    place, hand_over = _frameworks.destination(framework, device, stream, gpu_decode)
    wanted = dtype_name(dtype)
    reads_all = not include and not exclude
    origin = origin_of(src, limits, parts, quantization_config, reads_all, allow_inexact=allow_inexact, verify=verify)
    keywords = {"include": include, "exclude": exclude, "allow_inexact": allow_inexact}
    renaming = {"strip_prefix": strip_prefix, "rename": rename, "rename_regex": rename_regex}
    chosen, archive = _core.select(origin.opened, keywords | renaming)
    if copy or (copy is None and place.device != "cpu"):
        with progress_callback(progress) as on_progress:
            arrays = with_room(
                lambda: _core.load(archive, wanted, thread_count(threads), place, bool(verify), on_progress)
            )
    else:
        arrays = {}
        for name, stored_name in zip(archive.names(), chosen.names(), strict=True):
            tensor = Tensor(origin, stored_name)
            small = copy is None and tensor.nbytes < _WORTH_A_MAPPING
            arrays[name] = tensor._read(_core.loaded_dtype(tensor._core, wanted), place, small or copy, threads, verify)
    # Each array is dropped once it is handed over, so that a framework that copies never holds the model twice.
    return {name: hand_over(arrays.pop(name), name) for name in list(arrays)}
