"""Summarizes one tensor: its corners, statistics, histogram and picture."""

import base64
import html
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorferry import _core
from tensorferry._archive import QuantizationConfig
from tensorferry._arguments import Path, Progress, progress_callback
from tensorferry._checks import archive_of
from tensorferry._frameworks import NumPyArray
from tensorferry._limits import Limits
from tensorferry._tensor import Tensor


class Histogram(NamedTuple):
    """Counts and edges as numpy.histogram gives them, except that the last bin also excludes its upper edge."""

    counts: NumPyArray
    edges: NumPyArray


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """The result of `show`. It prints as the command does, and in a notebook shows its picture too.

    `corners` holds the values at `corner_rows` and `corner_columns`, where all axes but the last are flattened into
    rows. `count` is the number of values that are not NaN, infinite or a raster's nodata. The fields from `zeros` to
    `histogram` describe those values.
    """

    name: str
    shape: tuple[int, ...]
    encoding: str
    corners: NumPyArray
    corner_rows: list[int]
    corner_columns: list[int]
    nans: int
    infinities: int
    nodata: int
    count: int
    zeros: int
    min: float
    max: float
    mean: float
    std: float
    histogram: Histogram
    png: bytes | None
    legend: str | None
    text: str

    def __repr__(self) -> str:
        return self.text.rstrip()

    def _repr_html_(self) -> str:
        text = f"<pre>{html.escape(self.text)}</pre>"
        if not self.png or not self.legend:
            return text
        image = f'<img src="data:image/png;base64,{base64.b64encode(self.png).decode()}" alt="">'
        return f"{text}<figure>{image}<figcaption>{html.escape(self.legend)}</figcaption></figure>"


def show(
    src: Any,
    tensor: str | None = None,
    png: Path | None = None,
    *,
    picture: bool = True,
    bands: int | Iterable[int] | None = None,
    parts: bool = False,
    quantization_config: QuantizationConfig = None,
    allow_inexact: bool = False,
    threads: int | None = None,
    progress: Progress = None,
    limits: Limits | None = None,
) -> Summary:
    """Returns a tensor's corners, statistics, histogram and picture, from one pass in constant memory.

    `src` is anything that `diff` takes. `tensor` is the tensor's name, which is not needed if `src` has only one. The
    picture is a heat map, or for a raster a stretched preview of one band or three `bands`. `png` is a path to write
    the picture to. Nothing is printed.
    """
    named = {src.name: src} if isinstance(src, Tensor) else src
    source = archive_of(named, limits, parts, quantization_config, allow_inexact=allow_inexact)
    if tensor is None and len(source) != 1 and source.format != "tiff":  # A raster's image comes first.
        raise ValueError(f"name a tensor, of the {len(source)} that there are")
    name = source.names()[0] if tensor is None else tensor
    with progress_callback(progress) as on_progress:
        fields = _core.show(source, name, bool(picture), {"png": png, "bands": bands, "threads": threads}, on_progress)
    values = dict(zip(Summary.__dataclass_fields__, fields, strict=True))
    counts, edges = values["histogram"]
    histogram = Histogram(np.array(counts, np.int64), np.array(edges))
    values.update(corners=values["corners"].numpy(), histogram=histogram)
    return Summary(**values)
