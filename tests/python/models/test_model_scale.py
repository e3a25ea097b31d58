"""A model of DeepSeek-V3's size: planning it, and converting it in memory that does not grow with the model."""

import re
from pathlib import Path

from judges import deepseek
from judges.programs import peak_memory, run
from judges.vocabularies import write_large_tokenizer

MIB = 1 << 20
NO_TOKENIZER = ["--metadata", "tokenizer.ggml.model=none"]
ATTENTION = {"attn_norm": "7168", "attn_q_a": "1536, 7168", "attn_q_a_norm": "1536", "attn_q_b": "24576, 1536"}
ATTENTION |= {"attn_kv_a_mqa": "576, 7168", "attn_kv_a_norm": "512", "attn_k_b": "128, 512, 128"}
ATTENTION |= {"attn_v_b": "128, 128, 512", "attn_output": "7168, 16384", "ffn_norm": "7168"}
DENSE = {"ffn_gate": "18432, 7168", "ffn_up": "18432, 7168", "ffn_down": "7168, 18432"}
EXPERTS = {"ffn_gate_exps": "256, 2048, 7168", "ffn_up_exps": "256, 2048, 7168", "ffn_down_exps": "256, 7168, 2048"}
EXPERTS |= {"ffn_gate_shexp": "2048, 7168", "ffn_up_shexp": "2048, 7168", "ffn_down_shexp": "7168, 2048"}
EXPERTS |= {"ffn_gate_inp": "256, 7168", "exp_probs_b": "256"}


def test_the_whole_model_plans_in_512_mib():
    write_large_tokenizer(deepseek.write_checkpoint(), 128_815)
    job = ["convert", "hf", "model.gguf", "--quantize", "Q4_K_M", "--dry-run"]
    assert peak_memory(*job) < 512 * MIB

    plan = run(*job).stdout
    rows = re.findall(r"^  (\S+)\.(?:weight|bias) +\[(.*)\] +\S+ +(\S+)", plan, re.MULTILINE)
    expected = {"token_embd": "129280, 7168", "output": "129280, 7168", "output_norm": "7168"}
    for i in range(61):
        expected |= {f"blk.{i}.{name}": shape for name, shape in (ATTENTION | (DENSE if i < 3 else EXPERTS)).items()}
    assert {name: shape for name, shape, _ in rows} == expected
    types = {name: encoding for name, _, encoding in rows}
    last = [types[f"blk.60.{name}"] for name in ("ffn_up_exps", "ffn_down_exps", "attn_k_b", "ffn_gate_inp")]
    assert last == ["q4_k", "q6_k", "q5_0", "f32"]
    assert "1,086 tensors, 404 GB" in plan


def peaks(layers, experts):
    """Returns the peak memory of converting a narrow model to Q8_0, and that of the way back."""
    sizes = {"hidden_size": 512, "intermediate_size": 512, "moe_intermediate_size": 512, "vocab_size": 512}
    sizes |= {"num_attention_heads": 4, "num_hidden_layers": layers, "n_routed_experts": experts}
    folder = deepseek.write_checkpoint(Path(f"{layers}x{experts}"), 4, **sizes, first_k_dense_replace=0)
    there = peak_memory("convert", folder, f"{folder}.gguf", "--quantize", "Q8_0", "--threads", 2, *NO_TOKENIZER)
    back = peak_memory("convert", f"{folder}.gguf", f"{folder}-back/", "--dtype", "bf16", "--threads", 2)
    Path(f"{folder}.gguf").unlink()
    Path(f"{folder}-back/model.safetensors").unlink()
    return there, back


def test_more_layers_or_experts_take_no_more_memory():
    # The least model has 30 MB of codes and the others at least 130 MB more, which are four times as large in f32.
    least = peaks(2, 16)
    for larger in (peaks(12, 16), peaks(2, 128)):
        assert larger[0] < least[0] + 16 * MIB
        assert larger[1] < least[1] + 16 * MIB
