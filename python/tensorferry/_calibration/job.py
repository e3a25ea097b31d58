"""Runs a calibration from its checked request to its file."""

import contextlib
import os
import shutil

import torch
from torch import Tensor

from tensorferry import _core
from tensorferry._calibration.checkpoint import Checkpoint, GgufView
from tensorferry._calibration.devices import pick_device, torch_settings
from tensorferry._calibration.loading import load_tokenizer, quiet_transformers
from tensorferry._calibration.output import CalibrationFile, most_file_size
from tensorferry._calibration.passes import Runner
from tensorferry._calibration.progress import OnProgress
from tensorferry._calibration.request import CalibrationReport, Request, least_tokens, staged_text
from tensorferry._calibration.sampling import sample_sequences
from tensorferry._calibration.scratch import ScratchFile
from tensorferry._calibration.text import read_sequences, text_of
from tensorferry._errors import Error

_CHECKED_TOKENS = 16
# Sampling calls the whole model for each token, so it keeps this many bytes of weights on a CPU, and rereads the rest.
_SAMPLING_BYTES = 2 << 30
# Activations that would take more than this many bytes as f32 are stored as bf16, which such models were trained in.
_MOST_EXACT_BYTES = 8 << 30


def _batch_tokens(gguf: GgufView, device: torch.device) -> int:
    """Returns the size of a batch. A CPU's caches favour small ones, but each expert gets only a share of a batch."""
    if gguf.setting("ssm.state_size"):  # Without its fused kernels, a recurrent layer takes much memory for each token.
        return 512
    return 4096 if gguf.setting("expert_count") or device.type != "cpu" else 1024


def _plan_disk(gguf: GgufView, tokens: int, folder: str) -> torch.dtype:
    """Returns the dtype in which activations are stored, and refuses a disk that is too small for the job."""
    layers, hidden_size = gguf.setting("block_count"), gguf.setting("embedding_length")
    per_layer = layers * gguf.setting("embedding_length_per_layer_input", 0)
    values, gradients = tokens * ((layers + 1) * hidden_size + per_layer), tokens * (hidden_size + per_layer)
    dtype = torch.float32 if 4 * values <= _MOST_EXACT_BYTES else torch.bfloat16
    result = most_file_size(gguf.shapes.values())
    # The moments are collected in a scratch file, which lies first beside the activations and then beside the output.
    needed = result + max(values * dtype.itemsize + 4 * gradients, result)
    if needed > (free := shutil.disk_usage(folder).free):
        raise Error(
            f"calibration needs up to {_core.format_size(needed)} on the disk of {folder!r}, which has "
            f"{_core.format_size(free)} free; write to another disk, or give fewer --tokens"
        )
    return dtype


def _sample(runner: Runner, tokenizer: object, request: Request, device: torch.device, report: OnProgress) -> Tensor:
    room = torch.cuda.mem_get_info(device)[0] * 2 // 3 if device.type == "cuda" else _SAMPLING_BYTES

    def on_progress(done: int, total: int) -> None:
        report("sampling text", done, total)

    on_progress(0, request.tokens)
    with runner.weights.keeping(room):
        return sample_sequences(
            runner.model,
            tokenizer,
            tokens=request.tokens,
            context=request.context,
            seed=request.seed,
            device=device,
            on_progress=on_progress,
        )


def run(checkpoint: Checkpoint, request: Request, on_progress: OnProgress) -> CalibrationReport:
    gguf, folder = checkpoint.gguf, os.path.dirname(os.path.realpath(request.destination))
    with torch_settings(request.threads), quiet_transformers(), contextlib.ExitStack() as files:
        device = pick_device(request.device)
        tokenizer = load_tokenizer(checkpoint)
        sequences = None
        if request.texts:
            least = least_tokens(gguf)
            sequences = read_sequences(
                request.texts, tokenizer, tokens=request.tokens, least=least, context=request.context, seed=request.seed
            )
        stored_dtype = _plan_disk(gguf, request.tokens if sequences is None else sequences.numel(), folder)
        activations, results = (files.enter_context(contextlib.closing(ScratchFile(folder))) for _ in range(2))
        runner = Runner(checkpoint, device)
        runner.check(min(_CHECKED_TOKENS, request.context), activations)

        if sequences is None:
            sequences = _sample(runner, tokenizer, request, device, on_progress)
        output = CalibrationFile(gguf, results, *sequences.shape)
        batches = sequences.split(max(1, _batch_tokens(gguf, device) // sequences.shape[1]))
        for weight, moments in runner.moments(batches, request.seed, activations, stored_dtype, on_progress):
            output.add(weight, moments)
            del moments
        activations.close()

        on_progress("writing", 0, 0)
        if request.save_text is not None:
            files.enter_context(staged_text(request.save_text, text_of(sequences, tokenizer), request.texts))
        names = [os.fsencode(os.path.basename(path)).decode(errors="replace") for path in request.texts]
        size = output.write(
            request.destination, names or ["sampled from the model"], [*checkpoint.files, *request.texts]
        )
    return CalibrationReport(size, sequences.numel(), sequences.shape[1], sorted(output.weights), str(device))
