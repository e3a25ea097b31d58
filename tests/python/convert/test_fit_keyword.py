"""The keyword `fit`. tests/cli/test_fit.py tests the choice itself."""

from pathlib import Path

import pytest

import tensorferry as ferry
from judges.calibrations import write_calibration
from judges.folders import write_folder
from judges.models import write_model

IN, OUT = Path("in.gguf"), Path("out.gguf")


def test_the_report_has_the_choice_and_its_rules_replay_it():
    write_calibration(Path("calibration"), write_model(IN, rows=32))
    report = ferry.convert(IN, OUT, fit=90_000, calibration=Path("calibration"))
    assert (report.fit.limit, report.fit.basis) == (90_000, "calibration")
    assert sum(report.files.values()) == OUT.stat().st_size <= 90_000
    assert report.fit.expected_losses.keys() == {tensor.name for tensor in report.tensors if len(tensor.shape) > 1}
    assert min(report.fit.expected_losses.values()) > 0
    same = {"to": "gguf", "calibration": "calibration"}
    assert ferry.convert(IN, fit="90kB", **same) == OUT.read_bytes()
    assert ferry.convert(IN, quantize=report.quantize, tensor_type=report.fit.tensor_types, **same) == OUT.read_bytes()
    assert ferry.convert(IN, OUT, quantize="Q8_0").fit is None


def test_the_expected_loss_falls_as_the_size_grows():
    write_model(IN, layers=3, rows=16)
    reports = [ferry.convert(IN, OUT, fit=size, dry_run=True) for size in range(48_000, 250_000, 2_500)]
    losses = [sum(report.fit.expected_losses.values()) for report in reports]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] == 0


@pytest.mark.parametrize("size", [0, "", -1, 4.5, True])
def test_what_is_no_size_is_refused(size):
    with pytest.raises(ValueError, match="fit"):
        ferry.convert(write_model(IN, rows=2), OUT, fit=size)


def test_progress_rises_to_the_end_and_can_cancel_the_measuring():
    seen = []
    ferry.convert(write_model(IN), OUT, fit="4bpw", progress=lambda done, total: seen.append((done, total)))
    assert [done for done, _ in seen] == sorted(done for done, _ in seen)
    assert seen[-1][0] == seen[-1][1] == sum(tensor.nbytes for tensor in ferry.open(OUT).values())
    with pytest.raises(ZeroDivisionError):
        ferry.convert(IN, OUT, fit="4bpw", dry_run=True, progress=lambda *_: 1 / 0)


def test_a_url_gets_the_choice_of_the_local_folder(web):
    write_folder(hidden_size=256, intermediate_size=512)
    local, remote = (ferry.convert(f"{root}/hf/", OUT, fit="5bpw", dry_run=True) for root in (".", web.url))
    assert local.fit == remote.fit


def test_a_remote_calibration_gives_the_choice_of_the_local_one(web):
    write_calibration(Path("calibration"), write_model(IN, rows=32))
    local, remote = (
        ferry.convert(IN, OUT, fit="5bpw", calibration=f"{root}/calibration", dry_run=True) for root in (".", web.url)
    )
    assert local.fit == remote.fit
