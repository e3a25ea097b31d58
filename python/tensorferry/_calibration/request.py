"""What a calibration is asked to do and what it reports, and the checks that need no PyTorch."""

import contextlib
import errno
import os
import stat
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tensorferry import _core
from tensorferry._archive import open as open_archive
from tensorferry._calibration.checkpoint import GgufView
from tensorferry._errors import Error
from tensorferry._origin import names_a_folder

DEFAULT_CONTEXT = 512
FEWEST_TOKENS = 512
_DEFAULT_TOKENS = 16384
_MODEL_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".json", ".jinja", ".model")
_TOKENS_FOR_AN_EXPERT = 2048
_MOST_TOKENS_FOR_EXPERTS = 1 << 17


@dataclass(frozen=True)
class Request:
    destination: str
    texts: list[str]
    tokens: int
    context: int
    device: str | None
    threads: int | None
    seed: int
    save_text: str | None


@dataclass(frozen=True)
class CalibrationReport:
    """What `calibrate` wrote: the file's size, the tokens that were run, and the GGUF's weights that have moments."""

    nbytes: int
    tokens: int
    context: int
    weights: list[str] = field(repr=False)
    device: str


def default_tokens(gguf: GgufView) -> int:
    for_experts = _TOKENS_FOR_AN_EXPERT * gguf.setting("expert_count", 0) // (gguf.setting("expert_used_count") or 1)
    return int(max(_DEFAULT_TOKENS, 16 * gguf.setting("embedding_length"), min(for_experts, _MOST_TOKENS_FOR_EXPERTS)))


def least_tokens(gguf: GgufView) -> int:
    """Returns how much text is enough. Moments need several tokens for each column, so a narrow model needs fewer."""
    return int(min(max(4 * gguf.setting("embedding_length"), FEWEST_TOKENS), 2048))


def checked_context(gguf: GgufView, context: int | None) -> int:
    limit: int = gguf.setting("context_length")
    if context is not None and context > limit:
        raise ValueError(f"--context is {context}, but the model takes at most {limit} tokens")
    return context or min(DEFAULT_CONTEXT, limit)


def check_replaces_no_weights(path: str) -> None:
    """Refuses a file that has tensors, unless it is a calibration or an importance matrix."""
    with contextlib.suppress(Error, OSError), open_archive(path) as archive:
        if archive.metadata.get("general.type") != "imatrix":
            raise ValueError(f"{path!r} holds tensors that are no calibration; give another path, or delete that file")


def check_output(path: str, inputs: Sequence[str]) -> None:
    """Refuses a path that cannot be written, or whose file is an input."""
    if not path or path == "-" or _core.is_url(path):
        raise ValueError(f"an output must be a local file, not {_core.without_secrets(path)!r}")
    if names_a_folder(path) or os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    with contextlib.suppress(FileNotFoundError):
        status = os.stat(path)  # It also fails for a name that is too long.
        if any(os.path.samestat(status, os.stat(other)) for other in inputs):
            raise ValueError(f"{path!r} is an input, which the output would replace")
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{path!r} is not a regular file")
        if not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    # On Windows, tempfile takes a refusal for a name that is in use, and tries other names for hours.
    trial = os.path.join(os.path.dirname(os.path.realpath(path)), f".tensorferry-{uuid.uuid4().hex}")
    try:
        open(trial, "xb").close()
        os.remove(trial)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def check_apart_from_model(path: str, folder: str) -> None:
    """Refuses a file that readers would take for a part of the model. Any other may lie in the model's folder."""
    is_inside = os.path.samefile(os.path.dirname(os.path.realpath(path)), folder)
    if is_inside and os.path.normcase(path).endswith(_MODEL_SUFFIXES):
        raise ValueError(f"{path!r} would pass for a file of the model; give it another name or folder")


@contextlib.contextmanager
def staged_text(path: str, text: str, sources: Sequence[str]) -> Iterator[None]:
    """Writes a file that appears if the context ends without an error. It is no more readable than `sources`."""
    path, mode = os.path.realpath(path), 0o666
    for source in sources:
        mode &= os.stat(source).st_mode | 0o600
    with tempfile.TemporaryDirectory(prefix=".tensorferry-", dir=os.path.dirname(path)) as folder:
        staged = os.path.join(folder, "text")
        with open(os.open(staged, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            file.write(text.encode())
        yield
        os.replace(staged, path)
