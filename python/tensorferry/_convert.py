"""Writing files."""

from __future__ import annotations

import difflib
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, overload

from tensorferry import _cluster, _core, _metadata
from tensorferry._archive import Archive, QuantizationConfig, origin_of
from tensorferry._arguments import DTypeLike, Globs, Pairs, Path, Progress, progress_callback, type_name
from tensorferry._limits import Limits
from tensorferry._origin import Source
from tensorferry._tensor import as_archive, as_core

if TYPE_CHECKING:
    from typing_extensions import Unpack

Quantize = str | Iterable[str] | None


class Difference(NamedTuple):
    """How far written values are from the source's. `relative` is `rmse` divided by the source's root mean square."""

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


class Fit(NamedTuple):
    """How the keyword `fit` chose the types."""

    limit: int
    """The most bytes that the files may have together."""
    basis: str
    """What the choice rests on: "calibration", "imatrix" or "weights"."""
    tensor_types: list[str]
    """The choice, as rules for `tensor_type`, or as the lines of a `tensor_type_file`."""
    expected_losses: dict[str, float]
    """The KL divergence that each fitted tensor is expected to add. Without a calibration, only ratios matter."""


@dataclass(frozen=True, repr=False)
class Report:
    """What a conversion wrote, or what a dry run would write. `files` gives the size of each path."""

    format: str
    tensors: list[ConvertedTensor]
    files: dict[str, int]
    bits_per_weight: float
    fallbacks: dict[str, str]
    """Maps each tensor whose rows do not fill the blocks of its chosen type, and so got another, to the chosen type."""
    errors: dict[str, Difference]
    """With `report=True`, the error of each tensor that changes its encoding, largest relative error first."""
    quantize: str | None = None
    """The canonical spelling of the keyword `quantize`, such as "Q4_K_M". It is None for a set."""
    members: dict[str, Report] = field(default_factory=dict)
    """If `dst` has "{quant}" in it, the report of each name in `quantize`. For a set, `files` has the files of all
    members, and the fields about tensors describe only an mmproj that the members share."""
    fit: Fit | None = None
    """Set if the keyword `fit` chose the types. `quantize` is then the nearest mix."""

    def __repr__(self) -> str:
        size = _core.format_size(sum(self.files.values()))
        contents = ", ".join(self.members) if len(self.members) > 1 else f"{len(self.tensors)} tensors"
        return f"<tensorferry.Report {self.format}, {contents}, {size}>"


class WriteKeywords(TypedDict, total=False):
    """The keywords that `convert` and `save` share. `tensorferry convert --help` explains all but the last two."""

    pure: bool
    allow_requantize: bool
    imatrix: Path | Mapping[str, Any] | None
    calibration: Path | None
    fit: int | str | None
    include_weights: str | Iterable[str] | None
    exclude_weights: str | Iterable[str] | None
    tensor_type: Pairs
    tensor_type_file: Path | None
    output_tensor_type: str | None
    token_embedding_type: str | None
    leave_output_tensor: bool
    double_quant: bool
    include: Globs
    exclude: Globs
    strip_prefix: str | Iterable[str] | None
    rename: Pairs
    rename_regex: Pairs
    max_shard_size: int | str | None
    keep_split: bool
    to: str | None
    compress: bool
    raw: bool
    lora: Path | None
    prune_layers: str | Iterable[int] | None
    remove_metadata: Globs
    metadata_file: Mapping[str, Path] | None
    chat_template: Path | None
    parts: bool
    compression: str | None
    compression_level: int | None
    predictor: int | None
    tile_size: int | None
    overviews: int | None
    resampling: str | None
    bigtiff: bool
    allow_inexact: bool
    verify: bool
    threads: int | None
    dry_run: bool
    report: bool
    sync: bool
    quiet: bool
    progress: Progress
    limits: Limits | None


class ConvertKeywords(WriteKeywords, total=False):
    metadata: Mapping[str, Any] | None
    quantization_config: QuantizationConfig
    mmproj: Path | None
    mmproj_type: str | None
    base: Path | None
    client: Any


def _as_one_text(quantize: Any) -> Any:
    """Joins a collection of names with commas. A single name, number or enum is returned unchanged."""
    if isinstance(quantize, str | bytes) or not isinstance(quantize, Iterable):
        return quantize
    if not (text := ",".join(map(type_name, quantize))):
        raise ValueError("quantize is empty; give None for no quantization")
    return text


class Options:
    """The keywords of `convert` and `save`, in the form that the extension reads.

    The keywords that hold Python objects become attributes. The library's option table parses the rest, in `keywords`.
    """

    def __init__(self, archive: _core.Archive, **keywords: Any) -> None:
        known = {"dtype", "quantize", "metadata", "mmproj", "mmproj_type", "base", *WriteKeywords.__annotations__}
        if unknown := sorted(keywords.keys() - known):
            hint = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(unknown[0], known, 1))
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}{hint}")
        for name, what in (
            ("imatrix", "importance matrix"),
            ("calibration", "calibration"),
            ("fit", "limit on the size"),
            ("lora", "adapter"),
            ("mmproj", "tower"),
            ("base", "base"),
        ):
            if keywords.get(name) is not None and not keywords[name]:
                raise ValueError(f"{name} is empty; give None for no {what}")
        keywords["quantize"] = _as_one_text(keywords.get("quantize"))
        arrays = keywords.pop("imatrix") if isinstance(keywords.get("imatrix"), Mapping) else {}
        self.importance = [as_core(name, array) for name, array in arrays.items()]
        metadata = keywords.pop("metadata", None) or {}
        self.metadata = [_metadata.edit_for(key, value, archive.metadata_type(key)) for key, value in metadata.items()]
        self.limits = keywords.pop("limits", None) or Limits()
        progress = keywords.pop("progress", None)
        self.progress = None if keywords.pop("quiet", False) else progress
        self.keywords = keywords


def _write(archive: _core.Archive, dst: Path | None, options: Options) -> Report | bytes:
    with progress_callback(options.progress) as on_progress:
        report, contents = _core.convert(archive, None if dst is None else os.fsdecode(dst), options, on_progress)
    return contents if dst is None and not options.keywords.get("dry_run") else _as_report(report)


def _as_report(report: Any) -> Report:
    format_name, tensors, files, bits_per_weight, fallbacks, errors, quantize, members, fit = report
    worst_first = sorted(
        ((name, Difference(*error)) for name, error in errors.items()),
        key=lambda item: -math.inf if math.isnan(item[1].relative) else -item[1].relative,
    )
    return Report(
        format_name,
        list(map(ConvertedTensor._make, tensors)),
        files,
        bits_per_weight,
        fallbacks,
        dict(worst_first),
        quantize or None,
        {str(member.quantize): member for member in map(_as_report, members)},
        None if fit is None else Fit(*fit),
    )


@overload
def convert(
    src: Source | Archive,
    dst: Path,
    dtype: DTypeLike = ...,
    quantize: Quantize = ...,
    **options: Unpack[ConvertKeywords],
) -> Report: ...
@overload
def convert(
    src: Source | Archive,
    dst: None = ...,
    dtype: DTypeLike = ...,
    quantize: Quantize = ...,
    **options: Unpack[ConvertKeywords],
) -> bytes: ...
def convert(
    src: Source | Archive, dst: Path | None = None, dtype: DTypeLike = None, quantize: Quantize = None, **options: Any
) -> Report | bytes:
    """Writes `src` in the format that `dst` ends in, in constant memory. `dst` appears whole or not at all.

    A `dst` that ends in "/" is a Hugging Face folder. With no `dst`, returns the file's bytes, in the format `to`.

    A folder with a config.json that goes to GGUF or SBS, and a GGUF model that goes to a folder, are translated as
    models, with their configs and tokenizers, unless `raw`. `lora` is an adapter to merge: a folder or a GGUF.
    `mmproj` is the GGUF for a vision tower. With `base`, `src` is an adapter for that model, and stays an adapter.

    `quantize` may be several names, as a list or separated by commas, if `dst` has "{quant}" in it. Each name then gets
    its own output, from one read of `src`, and its own report in `Report.members`.

    `fit` takes the place of `quantize` for a GGUF model. It is a size, as "4.5GB", "4.25bpw" or a number of bytes,
    within which each tensor gets the best type. `calibration` is the path of a file that `calibrate` made.

    Every flag of `tensorferry convert --help` is a keyword, such as `max_shard_size="5GB"` for --max-shard-size, and
    `verify=False` for --no-verify. A repeatable flag takes one value or several. A flag of the form A=B, such as
    `rename`, `tensor_type` or `metadata`, takes a dict, and all but `metadata` take a list of pairs too. `imatrix` is a
    path, or a dict of arrays by tensor name. `limits` is a Limits. `progress` is True, or a function of the bytes done
    and the total. `parts` and `quantization_config` are as in `open`.

    If the output would hold or compute something other than the source does, InexactError is raised and nothing is
    written. With `allow_inexact`, the output is written, and a warning describes each difference.

    `client` is a `distributed.Client` whose workers share a file system with this process. Each output shard is then a
    task, and the bytes are the same. If the job fails or is killed, running it again skips the finished shards. It
    takes one name in `quantize`, and no "{quant}".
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
    quantize: Quantize = ...,
    **options: Unpack[WriteKeywords],
) -> Report: ...
@overload
def save(
    dst: None,
    tensors: Mapping[str, Any],
    metadata: Mapping[str, Any] | None = ...,
    dtype: DTypeLike = ...,
    quantize: Quantize = ...,
    **options: Unpack[WriteKeywords],
) -> bytes: ...
def save(
    dst: Path | None,
    tensors: Mapping[str, Any],
    metadata: Mapping[str, Any] | None = None,
    dtype: DTypeLike = None,
    quantize: Quantize = None,
    **options: Any,
) -> Report | bytes:
    """Writes arrays in the format that `dst` ends in, straight from their own memory.

    An array is anything with DLPack or the buffer protocol, with any strides, or a lazy Tensor. A quantized Tensor's
    blocks, or its codes and scales, are copied undecoded. Tied tensors are written under each name. With no `dst`,
    returns the bytes of a safetensors file, or of the format `to`. The options are those of `convert`.
    """
    if not hasattr(tensors, "items"):
        raise TypeError(f"tensors must be a mapping from names to arrays, not {type(tensors).__name__}")
    archive = as_archive(tensors, options.get("allow_inexact", False))
    if dst is None and not options.get("to"):
        options["to"] = "safetensors"
    return _write(archive, dst, Options(archive, metadata=metadata, dtype=dtype, quantize=quantize, **options))
