"""The function `calibrate`. Importing it does not import PyTorch, and it refuses what it can before it does."""

import importlib.util
import operator
import os
import posixpath
from collections.abc import Iterable
from typing import Any

from tensorferry import _core
from tensorferry._archive import open as open_archive
from tensorferry._arguments import Path
from tensorferry._calibration.checkpoint import Checkpoint
from tensorferry._calibration.progress import OnProgress, progress_callback
from tensorferry._calibration.request import (
    FEWEST_TOKENS,
    CalibrationReport,
    Request,
    check_apart_from_model,
    check_output,
    check_replaces_no_weights,
    checked_context,
    default_tokens,
)
from tensorferry._errors import RemoteError, UnsupportedError

_INSTALL = "install it with: pip install 'tensorferry[calibrate]'"


def _require_extra() -> None:
    for package in ("torch", "transformers"):
        if importlib.util.find_spec(package) is None:
            raise ModuleNotFoundError(f"calibration needs {package}; {_INSTALL}", name=package)


def _check_numbers(**numbers: tuple[int | None, int]) -> None:
    for name, (number, least) in numbers.items():
        if number is not None and operator.index(number) < least:
            raise ValueError(f"--{name} must be at least {least}, not {number}")
        if number is not None and number >= 1 << (63 if name == "seed" else 31):
            raise ValueError(f"--{name} is too large")


def _downloaded(url: str, shows_progress: bool) -> str:
    """Returns the folder of a model in huggingface_hub's cache, since calibration reads the weights several times."""
    owner, name, *subfolder = [*url.removeprefix("hf://").strip("/").split("/"), ""]
    if not url.startswith("hf://") or not name:
        raise UnsupportedError("MODEL must be a folder or hf://owner/name; `tensorferry convert URL model/` makes one")
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    with open_archive(url) as archive:
        files = [*map(os.path.basename, archive._origin.files), *archive.attachments, "*.index.json"]
    name, _, revision = name.partition("@")
    wanted = [posixpath.join(*subfolder, file) for file in files]
    hides_bars = not shows_progress and not are_progress_bars_disabled()
    try:
        if hides_bars:
            disable_progress_bars()
        snapshot = snapshot_download(f"{owner}/{name}", revision=revision or None, allow_patterns=wanted)
    except Exception as error:
        raise RemoteError(f"cannot download {url!r}: {str(error).partition(chr(10))[0]}") from error
    finally:
        if hides_bars:
            enable_progress_bars()
    return os.path.join(snapshot, *subfolder)


def calibrate(
    model_folder: Path,
    dst: Path,
    text: Path | Iterable[Path] | None = None,
    *,
    tokens: int | None = None,
    context: int | None = None,
    device: Any = None,
    threads: int | None = None,
    seed: int = 0,
    save_text: Path | None = None,
    progress: bool | OnProgress | None = None,
    quiet: bool = False,
) -> CalibrationReport:
    """Runs a language model in transformers, and writes the file for `convert`'s keyword `calibration`.

    It needs the extra `tensorferry[calibrate]`. `model_folder` is a Hugging Face folder, or "hf://owner/name". `dst`
    appears whole or not at all, and scratch data goes on its disk. The file also serves as an importance matrix.

    `text` is the path of a file, or several. Without it, text is sampled from the model. `tokens` is how many are run,
    in sequences of `context`. `save_text` is a file for the text that was used. `device` is one of PyTorch's, by
    default a GPU if there is one. On one CPU, the same `seed` and `threads` give the same file.

    `progress` is True for a line on standard error, or a function of the phase's name, the work done and the total.
    """
    _require_extra()
    _check_numbers(tokens=(tokens, FEWEST_TOKENS), context=(context, 2), threads=(threads, 1), seed=(seed, 0))
    texts = [os.fsdecode(path) for path in ([text] if isinstance(text, str | os.PathLike) else text or ())]
    if text is not None and not texts:
        raise ValueError("`text` names no file; give None to sample text from the model")
    outputs = [os.fsdecode(path) for path in (dst, save_text) if path is not None]
    if len(set(map(os.path.realpath, outputs))) < len(outputs):
        raise ValueError("--save-text and the calibration need different files")
    for path in texts:
        os.stat(path)
    for path in outputs:
        check_output(path, texts)

    source = os.fsdecode(model_folder)
    checkpoint = Checkpoint(_downloaded(source, progress is True and not quiet) if _core.is_url(source) else source)
    for path in outputs:
        check_output(path, checkpoint.files)
        check_apart_from_model(path, checkpoint.folder)
        check_replaces_no_weights(path)
    request = Request(
        destination=outputs[0],
        texts=texts,
        tokens=tokens or default_tokens(checkpoint.gguf),
        context=checked_context(checkpoint.gguf, context),
        device=None if device is None else str(device),
        threads=threads,
        seed=seed,
        save_text=None if save_text is None else outputs[1],
    )
    with progress_callback(None if quiet else progress) as on_progress:
        on_progress("loading the model", 0, 0)
        from tensorferry._calibration.job import run

        return run(checkpoint, request, on_progress)
