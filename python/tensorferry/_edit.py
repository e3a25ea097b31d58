"""Changing the metadata of a finished file."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorferry import _core, _metadata
from tensorferry._archive import origin_of
from tensorferry._arguments import Globs, Path, Progress, progress_callback
from tensorferry._errors import Error
from tensorferry._limits import Limits


class Change(NamedTuple):
    """A key's values. `before` is None for a key that was added, and `after` for one that was removed."""

    before: Any
    after: Any


@dataclass(frozen=True, repr=False)
class EditReport:
    """What an edit changed, or what a dry run would change. It prints as a line for each key."""

    format: str
    changes: dict[str, Change]
    """If this is empty, the file was not written."""
    size: int
    shared: int
    """How many of the file's `size` bytes the file system took over from the old file without copying them."""
    _text: str = field(compare=False)

    def __str__(self) -> str:
        return self._text.rstrip("\n")

    def __repr__(self) -> str:
        return f"<tensorferry.EditReport {self.format}, changed keys: {len(self.changes)}>"


def _edits_for(path: str, metadata: Mapping[str, Any], limits: Limits) -> list[_core.MetadataEdit]:
    if nones := [key for key, value in metadata.items() if value is None]:
        raise TypeError(f"the value for metadata key {nones[0]!r} is None; remove_metadata removes a key")
    archive = _core.Archive()
    if os.path.isfile(path) and not all(isinstance(value, str) for value in metadata.values()):
        # An existing key keeps its type. A file that does not open is left for the edit itself to judge.
        with contextlib.suppress(Error):
            archive = origin_of(path, limits, True, None, False).opened
    return [_metadata.edit_for(key, value, archive.metadata_type(key)) for key, value in metadata.items()]


def edit(
    path: Path,
    metadata: Mapping[str, Any] | None = None,
    *,
    remove_metadata: Globs = None,
    metadata_file: Mapping[str, Path] | None = None,
    chat_template: Path | None = None,
    pad_header: bool = False,
    allow_inexact: bool = False,
    dry_run: bool = False,
    quiet: bool = False,
    progress: Progress = None,
    limits: Limits | None = None,
) -> EditReport:
    """Sets and removes keys of a GGUF or safetensors file. The tensors and all other keys keep their bytes.

    `metadata` maps keys to values, and `metadata_file` maps them to text files, where a key may end in ":TYPE".
    `remove_metadata` takes globs. `chat_template` is a Jinja file, a tokenizer's config, or another model.
    `tensorferry edit --help` explains the rest.

    A new file replaces the old one in one step, so an error or a kill changes nothing, and a reader that has the file
    open goes on reading the old one. If the model would no longer load, InexactError is raised.
    """
    path, limits = os.fsdecode(path), limits or Limits()
    keywords = {
        "remove_metadata": remove_metadata,
        "metadata_file": metadata_file,
        "chat_template": chat_template,
        "pad_header": pad_header,
        "allow_inexact": allow_inexact,
        "dry_run": dry_run,
    }
    edits = _edits_for(path, metadata or {}, limits)
    with progress_callback(None if quiet else progress) as on_progress:
        format_name, changes, size, shared, text = _core.edit(path, keywords, edits, limits, on_progress)
    return EditReport(format_name, {key: Change(*values) for key, values in changes.items()}, size, shared, text)
