"""The options of a job that translates a GGUF adapter to PEFT's folder."""

from judges.adapters import write_gguf
from judges.arrays import gaussian
from judges.folders import read_json, write_folder
from judges.programs import error_of, run

PAIR = {"blk.0.attn_q.weight.lora_a": gaussian(4, 64), "blk.0.attn_q.weight.lora_b": gaussian(128, 4)}


def test_the_factors_are_not_quantized():
    job = ["convert", write_gguf(PAIR), "back/", "--base", write_folder()]
    assert "PEFT loads no quantized" in error_of(*job, "--quantize", "fp8", status=2)


def test_metadata_edits_the_source():
    run("convert", write_gguf(PAIR), "back/", "--base", write_folder(), "--metadata", "adapter.lora.alpha=3")
    assert read_json("back/adapter_config.json")["lora_alpha"] == 3


def test_without_a_base_the_tensors_are_only_moved():
    assert "--base" in run("convert", write_gguf(PAIR), "back/").stderr
    assert "--base" not in run("convert", "adapter.gguf", "raw/", "--raw").stderr
