from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

from judges.gguf_files import finish, handmade, key, string
from judges.models import write_model
from judges.programs import convert, error_of, inspect, run


def lines_of(*arguments):
    return [" ".join(line.split()) for line in run("inspect", *arguments).stdout.splitlines()]


def test_totals_and_folded_layers():
    model = convert(write_model(Path("in.gguf"), layers=12), Path("q8.gguf"), "--quantize", "Q8_0")
    lines = lines_of(model)
    assert lines[0] == "gguf: 111 tensors, 7.35 M parameters, 7.82 MB, 8.52 bits per weight"
    assert "q8_0 86 7.34 M 7.80 MB 8.50" in lines
    assert "llama.block_count u32 12" in lines
    assert "blk.{0..11}.ffn_down.weight [256, 512] q8_0 139 kB x 12" in lines
    assert "blk.11.ffn_down.weight [256, 512] q8_0 139 kB" in lines_of(model, "--all")


def test_layers_that_differ_are_not_folded_together():
    save_file({f"l.{i}.fc1": np.zeros(2, "f4" if i in (0, 3, 4, 5) else "f2") for i in range(7)}, "m.safetensors")
    assert lines_of("m.safetensors")[-2:] == ["l.{0,3..5}.fc1 [2] f32 8 B x 4", "l.{1,2,6}.fc1 [2] f16 4 B x 3"]


def test_long_values_are_shortened_except_in_json():
    writer = gguf.GGUFWriter("v.gguf", "test")
    tokens = [f"t{i}" for i in range(50_000)]
    writer.add_array("tokens", tokens)
    writer.add_string("template", "x" * 5000)
    finish(writer)
    assert 'tokens str[] ["t0", "t1", "t2", "t3", "t4", "t5", ...] (50,000 items)' in lines_of("v.gguf")
    assert max(map(len, lines_of("v.gguf"))) < 100
    assert inspect("v.gguf")["metadata"]["tokens"] == tokens


def test_text_from_a_file_cannot_drive_the_terminal():
    hostile = "a\x1b[2J\r\n\x07\x9b\u202e"
    path = Path(f"{hostile}.gguf")
    path.write_bytes(handmade([(hostile, (1,), 0, bytes(4))], [key(hostile, 8, string(hostile))]))
    assert inspect(path)["metadata"] == {hostile: hostile}
    outputs = [run("inspect", path, *flags).stdout for flags in ([], ["--all"], ["--json"])]
    outputs += [
        run("convert", path, f"{hostile}.npz").stderr,
        run("convert", path, f"{hostile}.npz", "--dry-run").stdout,
    ]
    path.write_bytes(path.read_bytes()[:-32])
    outputs += [error_of("inspect", path), error_of("inspect", hostile), error_of(hostile, status=2)]
    for output in outputs:
        assert "[2J" in output
        assert all(line.isprintable() for line in output.split("\n"))
