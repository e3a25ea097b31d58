"""Comparing and verifying files."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorferry import _core
from tensorferry._archive import Archive, QuantizationConfig, origin_of
from tensorferry._arguments import Globs, Pairs, Progress, progress_callback
from tensorferry._errors import FormatError
from tensorferry._limits import Limits
from tensorferry._raster import Raster
from tensorferry._tensor import as_archive


class TensorDiff(NamedTuple):
    """The comparison of one tensor. If the shapes differ, the fields from `max_abs` to `differing` are None.

    `max_abs` is infinite if a NaN or an infinity is paired with any other value. `rmse`, `relative` and `cosine` count
    only the finite pairs. `relative` is `rmse` divided by the root mean square of A's values.
    """

    name: str
    equal: bool
    max_abs: float | None
    rmse: float | None
    relative: float | None
    cosine: float | None
    differing: int | None
    shape_a: tuple[int, ...]
    shape_b: tuple[int, ...]
    encoding_a: str
    encoding_b: str


class MetadataChange(NamedTuple):
    """A run of an array's items, or of a text's lines, that B has in place of a run of A's. The starts count from 0."""

    start_a: int
    count_a: int
    start_b: int
    count_b: int


class MetadataDiff(NamedTuple):
    """A key that only one side has, or whose two values differ. A side that lacks the key has the type None.

    `file` names the folder's file that has the key, such as "config.json", and `key` is empty if the entry is about
    that whole file. If a value looks like a credential, `hidden` is true and both values are None.
    """

    key: str
    file: str | None
    type_a: str | None
    type_b: str | None
    a: Any
    b: Any
    hidden: bool
    changes: list[MetadataChange]


@dataclass(frozen=True, repr=False)
class Diff:
    """The result of `diff`. It prints as `tensorferry diff` does.

    `tensors` is sorted with the worst mismatch first. `skipped` gives the reason for each entry that was not compared.
    `metadata` lists the keys that differ, which do not affect `equal`, and `metadata_skipped` those not compared.
    """

    equal: bool
    only_in_a: list[str]
    only_in_b: list[str]
    tensors: list[TensorDiff]
    skipped: dict[str, str]
    text: str = field(compare=False)
    metadata: list[MetadataDiff] = field(default_factory=list)
    metadata_skipped: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return self.text.rstrip()

    def __bool__(self) -> bool:
        raise TypeError("a Diff is neither true nor false; use its `equal`")


class VerifiedTensor(NamedTuple):
    """`sha256` is the hash of the stored bytes, and `decoded_sha256` the hash of a quantized tensor's f32 values."""

    name: str
    shape: tuple[int, ...]
    encoding: str
    nans: int
    infinities: int
    sha256: str | None
    decoded_sha256: str | None
    error: str | None


@dataclass(frozen=True, repr=False)
class Verification:
    """The result of `verify`, which is true if `ok`. `error` describes damage that belongs to no single tensor."""

    ok: bool
    format: str | None
    error: str | None
    tensors: list[VerifiedTensor]
    skipped: dict[str, str]
    text: str = field(compare=False)

    def __repr__(self) -> str:
        return self.text.rstrip()

    def __bool__(self) -> bool:
        return self.ok


def archive_of(
    src: Any,
    limits: Limits | None,
    parts: bool,
    config: QuantizationConfig,
    reads_all: bool = False,
    allow_inexact: bool = False,
) -> _core.Archive:
    if isinstance(src, Raster):
        return src._at().as_archive()
    if hasattr(src, "__dlpack__") or hasattr(src, "__array__"):
        return as_archive({"tensor": src}, allow_inexact)
    if hasattr(src, "items") and not isinstance(src, Archive):
        return as_archive(src, allow_inexact)
    return origin_of(src, limits, parts, config, reads_all, allow_inexact=allow_inexact).opened


def diff(
    a: Any,
    b: Any,
    atol: float = 0,
    rtol: float = 0,
    *,
    include: Globs = None,
    exclude: Globs = None,
    strip_prefix: str | Iterable[str] | None = None,
    rename: Pairs = None,
    rename_regex: Pairs = None,
    raw: bool = False,
    parts: bool = False,
    quantization_config: QuantizationConfig = None,
    allow_inexact: bool = False,
    threads: int | None = None,
    progress: Progress = None,
    limits: Limits | None = None,
) -> Diff:
    """Compares the decoded values of two files, of any formats, in constant memory, and lists differing metadata.

    `a` and `b` may each be a source, an Archive, a Raster, a dict of arrays, or one array or lazy Tensor.

    Two values differ if |a - b| > atol + rtol * |b|. NaN equals NaN, -0 equals +0, and metadata does not count. A
    Hugging Face model that is compared with a GGUF or SBS model is first translated to that format's names and layout,
    unless `raw` is true. `strip_prefix`, `rename` and `rename_regex` apply to the names of `a`. A glob may match a
    tensor's name in the result, or its name in its source. The globs also pick metadata keys and a folder's files.
    """
    opened = [
        archive_of(src, limits, parts, quantization_config, not include and not exclude, allow_inexact)
        for src in (a, b)
    ]
    keywords = {"atol": atol, "rtol": rtol, "include": include, "exclude": exclude, "raw": raw, "threads": threads}
    renaming = {"strip_prefix": strip_prefix, "rename": rename, "rename_regex": rename_regex}
    with progress_callback(progress) as on_progress:
        fields = _core.diff(opened[0], opened[1], keywords | renaming, on_progress)
    equal, only_in_a, only_in_b, tensors, skipped, keys, metadata_skipped, text = fields
    metadata = [MetadataDiff._make([*rest, list(map(MetadataChange._make, changes))]) for *rest, changes in keys]
    compared = list(map(TensorDiff._make, tensors))
    return Diff(equal, only_in_a, only_in_b, compared, skipped, text, metadata, metadata_skipped)


def verify(
    src: Any,
    sha256: bool = True,
    *,
    finite: bool = False,
    include: Globs = None,
    exclude: Globs = None,
    parts: bool = False,
    quantization_config: QuantizationConfig = None,
    allow_inexact: bool = False,
    threads: int | None = None,
    progress: Progress = None,
    limits: Limits | None = None,
) -> Verification:
    """Checks the structure and each tensor's checksum, decodes every block, and counts NaNs and infinities.

    Damage is reported in the result, and raises nothing. With `finite`, a NaN or an infinity is damage too.
    """
    try:
        archive = archive_of(src, limits, parts, quantization_config, not include and not exclude, allow_inexact)
    except FormatError as error:
        return Verification(False, None, str(error), [], {}, f"failed: {error}\n")
    keywords = {"finite": finite, "include": include, "exclude": exclude, "threads": threads}
    with progress_callback(progress) as on_progress:
        ok, format_name, damage, tensors, skipped, text = _core.verify(archive, bool(sha256), keywords, on_progress)
    return Verification(ok, format_name, damage, list(map(VerifiedTensor._make, tensors)), skipped, text)
