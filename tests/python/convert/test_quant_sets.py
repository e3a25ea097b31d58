"""Several names in `quantize`. tests/cli/test_sets.py covers what the command line shares."""

import os
import threading
import warnings
from dataclasses import replace
from pathlib import Path

import gguf
import pytest

import tensorferry as ferry
from judges.arrays import gaussian
from judges.models import random_importance, write_model
from tensorferry import _core
from tensorferry._convert import Options


@pytest.fixture
def model():
    return write_model(Path("model.gguf"), hidden=288)


@pytest.mark.parametrize(
    "names", ["Q4_K_M,Q8_0", ["q4_k", "Q8_0"], (gguf.LlamaFileType.MOSTLY_Q4_K_M, 7), iter(["Q4_K_M", "Q8_0"])]
)
def test_each_member_has_the_bytes_and_the_report_of_its_own_run(model, names):
    importance = random_importance(model)
    report = ferry.convert(model, Path("m-{quant}.gguf"), quantize=names, imatrix=importance, report=True)
    assert list(report.members) == ["Q4_K_M", "Q8_0"]
    assert report.files == {f"m-{name}.gguf": os.path.getsize(f"m-{name}.gguf") for name in report.members}
    assert (report.format, report.quantize, report.tensors) == ("gguf", None, [])
    assert "Q4_K_M, Q8_0" in repr(report)
    assert report.members["Q4_K_M"].fallbacks
    for name, member in report.members.items():
        written = Path(f"m-{name}.gguf").read_bytes()
        with warnings.catch_warnings(action="ignore"):  # Alone, Q8_0 has no use for the importance matrix.
            alone = ferry.convert(model, f"m-{name}.gguf", quantize=name, imatrix=importance, report=True)
        assert Path(f"m-{name}.gguf").read_bytes() == written
        assert replace(member, errors={}) == replace(alone, errors={})
        assert member.errors == {key: pytest.approx(error, rel=1e-9) for key, error in alone.errors.items()}


def test_a_list_of_one_name_is_both_a_single_job_and_a_set(model):
    report = ferry.convert(model, "m-{quant}.gguf", quantize=["q8_0"])
    assert (report.quantize, list(report.files)) == ("Q8_0", ["m-Q8_0.gguf"])
    assert report.members == {"Q8_0": replace(report, members={})}
    assert ferry.convert(model, "m.gguf", quantize=["Q8_0"]).members == {}


def test_progress_covers_all_members_and_can_cancel(model):
    calls = []
    report = ferry.convert(model, "{quant}.gguf", quantize="Q4_0,F16", progress=lambda *call: calls.append(call))
    total = sum(tensor.nbytes for member in report.members.values() for tensor in member.tensors)
    assert (calls[0], calls[-1], calls) == ((0, total), (total, total), sorted(calls))

    def cancel_at_the_end(done, total):
        assert threading.current_thread() is threading.main_thread()
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ferry.convert(model, "{quant}/m.gguf", quantize="Q4_0,F16", max_shard_size="1MB", progress=cancel_at_the_end)
    assert sorted(os.listdir()) == ["F16.gguf", "Q4_0.gguf", "model.gguf"]


def test_save_writes_a_set():
    arrays = {"w": gaussian(512, 64).T}
    ferry.save("{quant}.gguf", arrays, quantize=["Q4_0", "Q6_K"])
    for name in ("Q4_0", "Q6_K"):
        assert Path(f"{name}.gguf").read_bytes() == ferry.save(None, arrays, quantize=name, to="gguf")


def test_what_takes_no_set(model):
    with pytest.raises(ValueError, match="takes one name"):
        ferry.convert(model, quantize=["Q4_0", "Q8_0"], to="gguf")
    with pytest.raises(ValueError, match="quantize is empty"):
        ferry.convert(model, "m-{quant}.gguf", quantize=[])
    source = ferry.open(model)._origin.opened
    with pytest.raises(ValueError, match="on a cluster writes one type"):
        _core.DividedConversion(source, "m-{quant}.gguf", Options(source, quantize="Q4_0,Q8_0"), True)
