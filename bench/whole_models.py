"""Benchmarks of converting a Hugging Face folder to a quantized GGUF in one step."""

import filecmp
import os
from functools import partial
from pathlib import Path

from judges.deepseek import write_checkpoint
from judges.folders import write_adapter, write_folder
from judges.programs import convert, peak_memory, run, run_peer
from judges.vocabularies import write_large_tokenizer
from measure import OURS, THREADS, Contenders, race, race_to_file, report, report_memory

Q4_K_M = ["--quantize", "Q4_K_M", "--threads", THREADS]


def llama(folder: Path, vocabulary: int) -> Path:
    sizes = {"hidden_size": 1024, "intermediate_size": 3584, "num_hidden_layers": 8, "vocab_size": vocabulary}
    heads = {"num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 64}
    source: Path = write_folder("llama", folder / "hf", tokenizer="none", **sizes, **heads)
    write_large_tokenizer(source, vocabulary)
    return source


def against_llama_quantize(source: Path, output: Path) -> dict[str, float]:
    """Times a folder's way to Q4_K_M. llama-quantize gets a BF16 GGUF, bf16.gguf, whose making is untimed."""
    bf16 = convert(source, output.with_name("bf16.gguf"))
    os.sync()
    contenders: Contenders = {
        OURS: partial(convert, source, output, *Q4_K_M),
        "llama-quantize": partial(run_peer, "llama-quantize", bf16, output, "Q4_K_M", THREADS),
    }
    seconds = race_to_file(contenders, output, runs=3)
    assert filecmp.cmp(output, convert(source, output.with_name("ours.gguf"), *Q4_K_M), shallow=False)
    return seconds


def one_step(folder: Path) -> None:
    """Quantizes the `quantize` row's Llama from a folder."""
    source, output, bf16 = llama(folder, 16384), folder / "out.gguf", folder / "bf16.gguf"
    adapter = write_adapter(source, rank=16)
    report("one-step", against_llama_quantize(source, output), 12 if "avx512" in run("--version").stdout else 6)
    report_memory("one-step, memory", peak_memory("convert", source, output, *Q4_K_M))

    contenders: Contenders = {
        "from the BF16 GGUF": partial(convert, bf16, output, *Q4_K_M),
        "from the folder": partial(convert, source, output, *Q4_K_M),
        "with an adapter of rank 16": partial(convert, source, output, *Q4_K_M, "--lora", adapter),
    }
    print("one-step,", ", ".join(f"{name} {time:.3f} s" for name, time in race_to_file(contenders, output).items()))


def moe(folder: Path) -> None:
    """Quantizes a mixture of many small experts, stored one by one, and compares the ratio with the dense model's."""
    sizes = {"hidden_size": 1024, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 16384}
    sizes |= {"num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 64, "num_local_experts": 64}
    experts = write_folder("mixtral", folder / "moe", tokenizer="none", **sizes)
    write_large_tokenizer(experts, 16384)
    output = folder / "out.gguf"
    dense = against_llama_quantize(llama(folder, 16384), output)
    report("moe, the dense model", dense)
    report("moe", against_llama_quantize(experts, output), round(0.9 * dense["llama-quantize"] / dense[OURS], 1))
    report_memory("moe, memory", peak_memory("convert", experts, output, *Q4_K_M))


def vocabulary(folder: Path) -> None:
    """Converts a Llama with 256,000 tokens from a folder to GGUF, and back."""
    source, output = llama(folder, 256_000), folder / "out.gguf"
    report_memory("vocabulary, to GGUF", peak_memory("convert", source, output, *Q4_K_M), 256)
    report_memory("vocabulary, back", peak_memory("convert", output, f"{folder}/back/", "--dtype", "bf16"), 256)
    seconds = race({OURS: partial(convert, source, output, "--dry-run")})[OURS]
    print(
        f"vocabulary, a dry run over {(source / 'tokenizer.json').stat().st_size / 1e6:.0f} MB of JSON: {seconds:.2f} s"
    )


def deepseek(folder: Path) -> None:
    """Plans an FP8 checkpoint with DeepSeek-V3's shapes, and converts its first layers with fewer experts."""
    output = folder / "out.gguf"

    def sparse(name: str, **sizes: int) -> Path:
        write_checkpoint(folder / name, **sizes)
        write_large_tokenizer(folder / name, 128_815)
        return folder / name

    plan = ["convert", sparse("whole"), output, *Q4_K_M, "--dry-run"]
    print(f"deepseek, the plan: {race({OURS: partial(run, *plan)}, runs=3)[OURS]:.2f} s (bar 5 s)")
    report_memory("deepseek, the plan's memory", peak_memory(*plan), 512)
    for layers in (4, 5):
        source = sparse(f"{layers}", shards=8, num_hidden_layers=layers, n_routed_experts=16)
        size = peak_memory("convert", source, output, "--quantize", "Q8_0", "--threads", THREADS)
        report_memory(f"deepseek, {layers} layers", size, 128)
        output.unlink()


ROWS = (one_step, moe, vocabulary, deepseek)
