"""Writing files."""

import math
import operator
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

from tensorferry import _cluster, _core, _metadata
from tensorferry._archive import Archive, origin_of
from tensorferry._arguments import (
    DTypeLike,
    Globs,
    Pairs,
    Path,
    Progress,
    Renaming,
    as_list,
    as_pairs,
    dtype_name,
    progress_callback,
    thread_count,
    type_name,
)
from tensorferry._limits import Limits
from tensorferry._origin import Source
from tensorferry._tensor import as_archive, as_core


class Difference(NamedTuple):
    """How far written values are from the source's. `relative` is `rmse` over the root mean square of the source's."""

    rmse: float
    relative: float
    max_abs: float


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
    bits_per_weight: float
    fallbacks: dict[str, str]
    """For each tensor whose rows do not fit the type that was chosen for it, that type."""
    errors: dict[str, Difference]
    """With `report=True`, for each tensor that changes its encoding. The largest relative error comes first."""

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
        imatrix: Path | Mapping[str, Any] | None = None,
        include_weights: str | Iterable[str] | None = None,
        exclude_weights: str | Iterable[str] | None = None,
        tensor_type: Pairs = None,
        tensor_type_file: Path | None = None,
        output_tensor_type: str | None = None,
        token_embedding_type: str | None = None,
        leave_output_tensor: bool = False,
        double_quant: bool = False,
        include: Globs = None,
        exclude: Globs = None,
        strip_prefix: str | Iterable[str] | None = None,
        rename: Pairs = None,
        rename_regex: Pairs = None,
        metadata: Mapping[str, Any] | None = None,
        max_shard_size: int | str | None = None,
        keep_split: bool = False,
        to: str | None = None,
        compress: bool = False,
        raw: bool = False,
        lora: Path | None = None,
        parts: bool = False,
        compression: str | None = None,
        compression_level: int | None = None,
        predictor: int | None = None,
        tile_size: int | None = None,
        overviews: int | None = None,
        resampling: str | None = None,
        bigtiff: bool = False,
        allow_inexact: bool = False,
        verify: bool = True,
        threads: int | None = None,
        dry_run: bool = False,
        report: bool = False,
        sync: bool = False,
        quiet: bool = False,
        progress: Progress = None,
        limits: Limits | None = None,
    ) -> None:
        if imatrix is not None and not imatrix:
            raise ValueError("imatrix is empty; give None for no importance matrix")
        self.dtype, self.quantize, self.to = dtype_name(dtype), type_name(quantize), to or ""
        self.pure, self.allow_requantize, self.compress, self.raw = pure, allow_requantize, compress, raw
        self.include, self.exclude = as_list(include), as_list(exclude)
        self.imatrix = "" if imatrix is None or isinstance(imatrix, Mapping) else os.fsdecode(imatrix)
        self.importance = [as_core(*entry) for entry in imatrix.items()] if isinstance(imatrix, Mapping) else []
        self.include_weights, self.exclude_weights = as_list(include_weights), as_list(exclude_weights)
        self.tensor_type = as_pairs(tensor_type, str.rsplit)
        self.tensor_type_file = os.fsdecode(tensor_type_file or "")
        self.output_tensor_type, self.token_embedding_type = map(type_name, (output_tensor_type, token_embedding_type))
        self.leave_output_tensor, self.keep_split, self.report = leave_output_tensor, keep_split, report
        if lora is not None and not os.fspath(lora):
            raise ValueError("lora is empty; give None for no adapter")
        self.double_quant, self.lora, self.parts = double_quant, os.fsdecode(lora or ""), parts
        self.renaming = Renaming(strip_prefix, rename, rename_regex)
        self.metadata = [_metadata.edit_for(k, v, archive.metadata_type(k)) for k, v in (metadata or {}).items()]
        self.max_shard_size = 0 if max_shard_size is None else _core.parse_size(str(max_shard_size))
        self.compression, self.resampling, self.bigtiff = compression or "", resampling, bigtiff
        self.compression_level, self.predictor = (
            _count("compression_level", compression_level),
            _count("predictor", predictor),
        )
        self.tile_size, self.overviews = _count("tile_size", tile_size), _count("overviews", overviews)
        self.allow_inexact, self.verify = allow_inexact, verify
        self.threads, self.dry_run, self.sync = thread_count(threads), dry_run, sync
        self.progress, self.limits = None if quiet else progress, limits or Limits()


def _count(name: str, value: int | None) -> int | None:
    if value is not None and (value is True or not 0 <= operator.index(value) < 1 << 32):
        raise ValueError(f"{name} must be a count, not {value!r}")
    return None if value is None else operator.index(value)


def _write(archive: _core.Archive, dst: Path | None, options: Options) -> Report | bytes:
    with progress_callback(options.progress) as on_progress:
        report, contents = _core.convert(archive, None if dst is None else os.fsdecode(dst), options, on_progress)
    return contents if dst is None and not options.dry_run else _as_report(report)


def _as_report(report: Any) -> Report:
    format_name, tensors, files, bits_per_weight, fallbacks, errors = report
    worst_first = sorted(
        ((name, Difference(*error)) for name, error in errors.items()),
        key=lambda item: -math.inf if math.isnan(item[1].relative) else -item[1].relative,
    )
    return Report(
        format_name, list(map(ConvertedTensor._make, tensors)), files, bits_per_weight, fallbacks, dict(worst_first)
    )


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

    A folder with a config.json that goes to GGUF or SBS, and a GGUF model that goes to a folder, are translated as
    models, with their configs and tokenizers, unless `raw`. `lora` is the folder of a PEFT adapter to merge.

    The options are the command line's: `include` and `exclude` (a glob or several), `strip_prefix` (a text or several),
    `rename` and `rename_regex` (a dict, or pairs), `metadata` (a dict), `max_shard_size` (bytes, or "5GB"),
    `keep_split`, `to`, `compress`, `threads`, `dry_run`, `report` and `sync`. `limits` is a Limits. `progress` is True,
    or a function of the bytes done and the total. With `verify=False`, the source's checksums are not checked.

    If the output would hold or compute something other than the source does, InexactError is raised and nothing is
    written. With `allow_inexact`, it is written, and a warning tells each difference.

    With `quantize` go `pure`, `allow_requantize`, `imatrix` (a path, or a dict of arrays by tensor name),
    `include_weights`, `exclude_weights`, `tensor_type` (a dict from regular expressions to types, or pairs),
    `tensor_type_file`, `output_tensor_type`, `token_embedding_type`, `leave_output_tensor` and `double_quant`.

    `parts` and `quantization_config` are as in `open`. For a GeoTIFF there are `compression`, `compression_level`,
    `predictor`, `tile_size`, `overviews`, `resampling` and `bigtiff`.

    `client` is a `distributed.Client` whose workers share a file system with this process. Each output shard is then a
    task, and the bytes are the same. If the job fails or is killed, running it again skips the finished shards.
    """
    parts, config = options.get("parts", False), options.pop("quantization_config", None)
    client = options.pop("client", None)
    reads_all = client is None and not any(map(options.get, ("include", "exclude", "dry_run")))
    checks = {name: options[name] for name in ("allow_inexact", "verify") if name in options}
    origin = origin_of(src, options.get("limits"), parts, config, reads_all, **checks)
    options |= {"dtype": dtype, "quantize": quantize}
    if client is None or options.get("dry_run"):
        return _write(origin.opened, dst, Options(origin.opened, **options))
    return _as_report(_cluster.convert(client, origin, dst, options, Options))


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
    or parts are copied as they are. Tied tensors are written under each name. With no `dst`, returns the bytes of a
    safetensors file, or of the format `to`. The options are those of `convert`.
    """
    if not hasattr(tensors, "items"):
        raise TypeError(f"tensors must be a mapping from names to arrays, not {type(tensors).__name__}")
    archive = as_archive(tensors)
    if dst is None and not options.get("to"):
        options["to"] = "safetensors"
    return _write(archive, dst, Options(archive, metadata=metadata, dtype=dtype, quantize=quantize, **options))
