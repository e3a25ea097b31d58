"""Opens the model that is to be calibrated, and says what its GGUF holds. Nothing here needs PyTorch."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensorferry import _core
from tensorferry._archive import open as open_archive
from tensorferry._devices import Place
from tensorferry._errors import UnsupportedError
from tensorferry._frameworks import NumPyArray, to_numpy
from tensorferry._tensor import as_archive

EMBEDDING = "token_embd.weight"
HEAD = "output.weight"


@dataclass(frozen=True)
class WeightShape:
    matrices: int
    rows: int
    columns: int

    @property
    def size(self) -> int:
        return self.matrices * self.rows * self.columns


class GgufView:
    """The GGUF that a folder converts to, whose tensors are read on request."""

    def __init__(self, archive: _core.Archive) -> None:
        self._archive = archive
        self._keys = archive.metadata()
        self.architecture: str = self._keys["general.architecture"]
        shapes = {name: archive.at(name).shape for name in archive.names() if name.endswith(".weight")}
        self.shapes = {name: WeightShape(*(1, *shape)[-3:]) for name, shape in shapes.items() if len(shape) in (2, 3)}

    def setting(self, key: str, default: Any = None) -> Any:
        """Returns the value of a key that follows the architecture's name."""
        return self._keys.get(f"{self.architecture}.{key}", default)

    def read(self, name: str, matrices: range, rows: range, columns: range) -> NumPyArray:
        """Returns a part of a weight as f32, with three axes."""
        tensor, box = self._archive.at(name), (matrices, rows, columns)
        part = tensor.slice([(axis.start, len(axis), 1) for axis in box[-len(tensor.shape) :]])
        return to_numpy(_core.read(part, "f32", 1, Place())).reshape(tuple(map(len, box)))

    def row(self, name: str, matrix: int, row: int) -> NumPyArray:
        return self.read(name, range(matrix, matrix + 1), range(row, row + 1), range(self.shapes[name].columns)).ravel()


class Checkpoint:
    """The folder of a causal language model whose family is translated to GGUF. Any other source is refused."""

    def __init__(self, folder: str) -> None:
        self.tensors = open_archive(folder)
        if self.tensors.format == "gguf":
            raise UnsupportedError(
                "calibration runs a model's folder, not a GGUF; give the folder that the GGUF was made from, or make "
                "one with `tensorferry convert MODEL.gguf folder/`"
            )
        self.gguf = self.translated(self.tensors)
        if self.gguf.setting("pooling_type") is not None or not self.gguf.setting("attention.causal", True):
            raise UnsupportedError("the model is an encoder or an embedder, and calibration needs one that writes text")
        self.folder = folder if os.path.isdir(folder) else os.path.dirname(os.path.abspath(folder))
        if not os.path.isfile(os.path.join(self.folder, "config.json")):
            raise UnsupportedError(
                "transformers needs a config.json; make a folder that has one by converting the model to a GGUF, and "
                "that with `tensorferry convert MODEL.gguf folder/`"
            )
        attached = [os.path.join(self.folder, name) for name in self.tensors.attachments]
        self.files = [*self.tensors._origin.files, *filter(os.path.isfile, attached)]

    def translated(self, stand_ins: Mapping[str, Any]) -> GgufView:
        """Returns the GGUF that the folder would convert to if it had these tensors."""
        return GgufView(_core.gguf_view(self.tensors._origin.opened, as_archive(stand_ins, False)))
