"""Picks the device that PyTorch computes on, and sets PyTorch up for one calibration."""

import contextlib
from collections.abc import Iterator

import torch

from tensorferry._calibration.moments import STRIP, WeightMoments
from tensorferry._errors import DeviceError, DeviceMemoryError, warn


def _fault_of(device: torch.device) -> str | None:
    """Says why the device cannot sum and factor moments, for which some of PyTorch's backends lack the operators."""
    size = 2 * STRIP
    try:
        moments, ones = WeightMoments(1, size, size, device), torch.ones(1, size, device=device)
        moments.add(ones, ones, ones)
        moments.tensors(1)
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        return f"PyTorch cannot use the device {str(device)!r}: {cause}"
    return None


def pick_device(name: str | None) -> torch.device:
    cpu = torch.device("cpu")
    try:
        device = torch.device(name) if name else torch.accelerator.current_accelerator(check_available=True) or cpu
    except RuntimeError:
        raise ValueError(f"--device takes a device of PyTorch, such as cpu, cuda or cuda:1, not {name!r}") from None
    if device == cpu or not (fault := _fault_of(device)):
        return device
    if name:
        raise DeviceError(fault)
    warn(f"calibrating on the CPU, since {fault}")
    return cpu


@contextlib.contextmanager
def torch_settings(threads: int | None) -> Iterator[None]:
    """Sets what calibration depends on, whatever the caller has set, and restores that afterwards."""
    old_threads, old_dtype = torch.get_num_threads(), torch.get_default_dtype()
    flushed = bool(torch.tensor(1e-38, dtype=torch.float32) / 16 == 0)
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads or old_threads)
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]):
            yield
    except torch.OutOfMemoryError as error:
        raise DeviceMemoryError("the device's memory is full; try a shorter --context, or --device cpu") from error
    except RuntimeError as error:
        if "DefaultCPUAllocator" not in str(error):
            raise
        raise MemoryError("out of memory; try a shorter --context") from error
    finally:
        torch.set_flush_denormal(flushed)
        torch.set_num_threads(old_threads)
        torch.set_default_dtype(old_dtype)
