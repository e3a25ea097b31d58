"""tensorferry-calibrate on tiny models, judged by llama-imatrix and by a plain backward pass."""

import json
import logging
import os
import shutil
import weakref
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import tensorferry as ferry
from judges import llama_cpp, plain_moments, posix_only, qwen_models, vocabularies
from judges.folders import edit_json, edit_weights, weights_of
from judges.gguf_files import read_tensors
from judges.programs import convert, run_peer, run_python
from judges.tiny_models import SIZES, load, random_model, random_wrapper, save
from tensorferry._calibration import command, job, moments, passes, recorder, streaming

S, F = "sliding_attention", "full_attention"
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16}
GEMMA4 = {"head_dim": 16, "global_head_dim": 32, "sliding_window": 16, "num_hidden_layers": 5}
GEMMA4 |= {"layer_types": [S, S, F, S, F], "num_kv_shared_layers": 2, "hidden_size_per_layer_input": 32}
GEMMA4 |= {"vocab_size_per_layer_input": 608}
MLA = {"num_key_value_heads": 4, "q_lora_rank": 32, "kv_lora_rank": 32, "qk_nope_head_dim": 16, "v_head_dim": 16}
MLA |= {"qk_rope_head_dim": 8, "moe_intermediate_size": 32, "n_routed_experts": 6, "num_experts_per_tok": 2}
MLA |= {"first_k_dense_replace": 1, "n_group": 1, "topk_group": 1, "bos_token_id": 0, "eos_token_id": 1}
OSS = {"head_dim": 16, "sliding_window": 16, "num_local_experts": 4, "num_experts_per_tok": 2}
OSS |= {"rope_parameters": {"rope_type": "default"}}
LLAMA4 = {"num_hidden_layers": 4, "head_dim": 16, "num_local_experts": 4, "intermediate_size_mlp": 128}
MAMBA = {"mamba_n_heads": 8, "mamba_d_state": 16, "mamba_chunk_size": 32, "shared_intermediate_size": 64}
MAMBA |= {"layer_types": ["mamba", "attention"], "num_local_experts": 4, "position_embedding_type": "nope"}
MAMBA |= {"embedding_multiplier": 3, "logits_scaling": 0.6, "attention_multiplier": 0.25}
GPT2 = {"vocab_size": 608, "n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256}
GPT2 |= {"bos_token_id": 595, "eos_token_id": 597}
MODELS = {
    "Llama": ("llama-bpe", {"tie_word_embeddings": True}),
    "GPT2": ("gpt-2", GPT2),
    "Gemma2": ("gemma.json", GEMMA | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 5.0}),
    "Gemma4": ("gemma.json", GEMMA4),
    "Phi3": ("gpt-4o", {"pad_token_id": None, "eos_token_id": 2}),
    "Mixtral": ("llama.json", {"num_local_experts": 4}),
    "DeepseekV3": ("llama-bpe", MLA | {"rope_interleave": False}),
    "GptOss": ("gpt-4o", OSS),
    "Llama4": ("gpt-4o", LLAMA4),
    "Qwen3_5Moe": ("qwen2", qwen_models.HYBRID | qwen_models.EXPERTS | qwen_models.SHARED_EXPERT),
    "GraniteMoeHybrid": ("dbrx", MAMBA),
    "Qwen3VL": ("qwen2", None),
}
SMALL = {"tokens": 512, "context": 64, "threads": 1}


def write(family, folder=Path("hf"), **changes):
    tokenizer, settings = MODELS[family]
    if settings is None:
        text, vision = qwen_models.MULTIMODAL[family]
        model = random_wrapper(family, text, vision_config=vision)
    elif family == "GPT2":
        model = random_model("GPT2LMHeadModel", settings | changes)
    else:
        model = random_model(f"{family}ForCausalLM", SIZES | settings | changes)
    return load(save(model, tokenizer, folder), type(model))


def write_text(path=Path("text.txt")):
    path.write_text("\n".join(vocabularies.CORPUS[:400]))
    return path


def calibrate_on(tokens, folder="hf", destination="calibration"):
    """Calibrates on exactly these tokens, in two batches, and returns the file's tensors."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "sample_sequences", lambda *_, **__: tokens)
        patch.setattr(job, "_batch_tokens", lambda *_: tokens.numel() // 2)
        ferry.calibrate(folder, destination, context=tokens.shape[1], threads=1)
    return ferry.load(destination)


Calibrated = namedtuple("Calibrated", "folder model tokens tensors")


@pytest.fixture(scope="module", params=MODELS)
def calibrated(request, tmp_path_factory):
    """Calibrates a model on the tokens that llama-imatrix takes from text.txt."""
    folder = tmp_path_factory.mktemp(request.param)
    model = write(request.param, folder / "hf")
    gguf = convert(folder / "hf", folder / "model.gguf", "--allow-inexact")
    tokens = torch.tensor(llama_cpp.token_ids(gguf, write_text(folder / "text.txt").read_text())[:512]).view(8, 64)
    if start := llama_cpp.token_ids(gguf, ""):
        tokens[:, 0] = start[0]
    return Calibrated(folder, model, tokens, calibrate_on(tokens, folder / "hf", folder / "calibration"))


def test_the_importance_is_llama_imatrixs(calibrated):
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "--no-ppl", "--threads", 1, "--no-escape"]
    files = ["-m", calibrated.folder / "model.gguf", "-f", calibrated.folder / "text.txt", "-o", "imatrix.gguf"]
    run_peer("llama-imatrix", *files, "--ctx-size", 64, "--batch-size", 64, "--chunks", 8, *exact)
    theirs, shapes = ferry.load("imatrix.gguf"), ferry.open(calibrated.folder / "model.gguf")
    for name, expected in theirs.items():
        weight = name.rpartition(".")[0]
        # llama.cpp multiplies the halves of DeepSeek's kv_b_proj by other inputs than transformers does.
        if shapes[weight].ndim == 1 or weight.endswith(("_k_b.weight", "_v_b.weight")):
            continue
        ours = calibrated.tensors[name]
        assert ours.size == expected.size, name
        assert np.linalg.norm(ours.ravel() - expected.ravel()) < 0.02 * np.linalg.norm(expected), name


def weighted_sums(inputs, gradients):
    return inputs.T @ (inputs * (gradients**2).sum(1, keepdims=True))


def test_the_moments_are_those_of_a_plain_backward_pass(calibrated):
    generator, tensors = torch.Generator().manual_seed(0), calibrated.tensors
    uniforms = torch.cat([torch.rand(4, 64, generator=generator) for _ in range(2)])
    seen, lookups = plain_moments.plain_pass(calibrated.model, calibrated.tokens, uniforms)
    compared = 0
    for name, stored in ferry.load(calibrated.folder / "model.gguf").items():
        if stored.ndim == 3 and "_exps" in name and stored.shape[2] % 32 == 0:
            expert = tensors[f"{name}.counts"].argmax()
            inputs, gradients = plain_moments.in_order_of(stored[expert], seen)
            plain_moments.assert_proportional_off_diagonal(
                plain_moments.stored_input_moments(tensors, name, expert), weighted_sums(inputs, gradients) / 512
            )
        if stored.ndim != 2 or stored.shape[1] % 32:
            continue
        found, expected = plain_moments.in_order_of(stored, seen), 0
        if found:
            inputs, gradients = found
            expected = weighted_sums(inputs, gradients)
        if name == "token_embd.weight":
            expected = expected + (lookups.T @ lookups).numpy()
        elif found and len(stored) > 1:
            assert np.corrcoef(tensors[f"{name}.sensitivity"][0], (gradients**2).sum(0))[0, 1] > 0.999, name
        elif not found:
            continue
        plain_moments.assert_proportional_off_diagonal(
            plain_moments.stored_input_moments(tensors, name), expected / 512
        )
        assert np.array_equal(tensors[f"{name}.sample"], stored[len(stored) // 2, :256])
        compared += 1
    assert compared >= 9


@pytest.mark.parametrize("magnitude", [1e-10, 1, 1e14])
def test_each_span_of_columns_and_of_rows_is_factored(magnitude, monkeypatch):
    monkeypatch.setattr(moments, "WIDEST_SPAN", 96)
    monkeypatch.setattr(moments, "MOST_SPAN_ROWS", 48)
    rng, sums = np.random.default_rng(0), moments.WeightMoments(1, 80, 160, torch.device("cpu"))
    inputs, gradients = (rng.normal(size=(4096, 8)) @ rng.normal(size=(8, size)) for size in (160, 80))
    inputs *= magnitude
    sums.add(*(torch.tensor(array).float() for array in (inputs, gradients, 0 * inputs)))
    tensors = {f"w.{suffix}": tensor.double().numpy() for suffix, tensor in sums.tensors(4096).items()}
    tensors |= {name: tensors[name].astype(int) for name in ("w.spans", "w.in_order", "w.out_order")}
    assert tensors["w.spans"].tolist() == [3, 48]
    expected = weighted_sums(inputs, gradients) / 4096
    expected[:96, 96:] = expected[96:, :96] = 0
    plain_moments.assert_proportional_off_diagonal(plain_moments.stored_input_moments(tensors, "w"), expected)

    blocks = iter(tensors["w.out_feedback"])
    for first, size in ((0, 48), (48, 32)):
        rows = first + tensors["w.out_order"][first : first + size]
        exact = gradients[:, rows].T @ gradients[:, rows] / (gradients**2).sum()
        damped = exact + np.diag(0.4 * exact.diagonal() + 0.02 * np.median(exact.diagonal()))
        inverse = np.linalg.inv(plain_moments.unit_upper(blocks, size, 16))
        rest = inverse @ damped @ inverse.T
        assert np.allclose(rest.diagonal() / 1.4, tensors["w.out_moments"][rows], 0.02, 0)
        assert np.abs(rest[:16, 16:]).max() < 0.02 * np.abs(damped[:16, 16:]).max()


def test_llama_quantize_takes_it_as_an_importance_matrix():
    write("Mixtral", hidden_size=256, intermediate_size=256, num_hidden_layers=1)
    ferry.calibrate("hf", "calibration", write_text(), **SMALL)
    run_peer(
        "llama-quantize", "--imatrix", "calibration", convert("hf", Path("plain.gguf")), "theirs.gguf", "Q4_K_M", 1
    )
    ours = read_tensors(convert("hf", Path("ours.gguf"), "--quantize", "Q4_K_M", "--imatrix", "calibration"))
    assert ours == read_tensors(Path("theirs.gguf"))
    assert ours != read_tensors(convert("hf", Path("unweighted.gguf"), "--quantize", "Q4_K_M"))


def divergence(model, tokens, *options):
    """Returns the mean KL divergence of the model from its copy in Q4_0."""
    shutil.rmtree("decoded", ignore_errors=True)
    convert(convert("hf", Path("q.gguf"), "--quantize", "Q4_0", "--pure", *options), "decoded/", "--dtype", "f32")
    with torch.no_grad():
        exact, rounded = (each(tokens).logits.log_softmax(-1) for each in (model, load("decoded")))
    return float((exact.exp() * (exact - rounded)).sum(-1).mean())


@pytest.mark.parametrize("family", ["Llama", "GPT2", "Mixtral"])
def test_it_lowers_the_divergence_on_other_text(family):
    model = write(family)
    ferry.calibrate("hf", "calibration", write_text(), tokens=4096, context=64, threads=1)
    other = transformers.AutoTokenizer.from_pretrained("hf")("\n".join(vocabularies.CORPUS[1000:1400])).input_ids
    tokens = torch.tensor(other[:2048]).view(-1, 64)
    ours, theirs = (divergence(model, tokens, flag, "calibration") for flag in ("--calibration", "--imatrix"))
    assert ours < 0.9 * theirs


def test_a_narrow_model_gains_from_a_short_text():
    model, tokenizer = write("Llama"), transformers.AutoTokenizer.from_pretrained("hf")
    Path("short.txt").write_text(tokenizer.decode(tokenizer(write_text().read_text()).input_ids[1:560]))
    assert ferry.calibrate("hf", "calibration", "short.txt", context=64, threads=1).tokens < 700
    tokens = torch.tensor(tokenizer("\n".join(vocabularies.CORPUS[1000:1400])).input_ids[:2048]).view(-1, 64)
    ours, theirs = (divergence(model, tokens, flag, "calibration") for flag in ("--calibration", "--imatrix"))
    assert ours < 0.9 * theirs
    Path("short.txt").write_text(Path("short.txt").read_text()[:300])
    with pytest.raises(ferry.Error, match="needs 512"):
        ferry.calibrate("hf", "calibration", "short.txt", context=64)


def test_rarely_used_experts_get_no_worse():
    """The plain squared error stands for inputs that the calibration has not seen."""
    write("Mixtral", num_local_experts=64, num_hidden_layers=1)
    counts = calibrate_on(torch.arange(64).view(2, 32))["blk.0.ffn_up_exps.weight.counts"].ravel()
    assert {0, 1, 2} <= set(counts)
    exact = ferry.load(convert("hf", Path("exact.gguf")))
    calibrated, plain = (
        ferry.load(convert("hf", Path(f"{len(options)}.gguf"), "--quantize", "Q4_0", "--pure", *options))
        for options in (["--calibration", "calibration"], [])
    )
    for name in (f"blk.0.ffn_{part}_exps.weight" for part in ("gate", "up", "down")):
        ours, theirs = (((each[name] - exact[name]) ** 2).sum((1, 2)) for each in (calibrated, plain))
        assert (ours / theirs)[counts <= 2].max() < 1


@pytest.mark.parametrize("has_text", [False, True])
def test_the_seed_decides_the_file(has_text, monkeypatch):
    write("Llama")
    text = [write_text().absolute()] if has_text else None
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        report = ferry.calibrate("hf", name, text, seed=seed, **SMALL)
        posix_only.remove(monkeypatch)  # The later runs have only what Windows has.
    assert Path("a").read_bytes() == Path("b").read_bytes() != Path("c").read_bytes()
    assert (report.nbytes, report.tokens, len(report.weights)) == (Path("c").stat().st_size, 512, 15)
    assert os.getcwd().encode() not in Path("a").read_bytes()
    assert ferry.open("a").metadata == {
        "general.type": "imatrix",
        "imatrix.datasets": ["text.txt" if has_text else "sampled from the model"],
        "imatrix.chunk_count": 8,
        "imatrix.chunk_size": 64,
        "calibration.tensorferry.version": 1,
        "calibration.tensorferry.architecture": "llama",
    }


def test_a_model_too_large_to_keep_gives_the_same_text_and_like_moments(monkeypatch):
    write("Mixtral")
    ferry.calibrate("hf", "kept", save_text="kept.txt", **SMALL)
    monkeypatch.setattr(job, "_SAMPLING_BYTES", 0)
    monkeypatch.setattr(job, "_MOST_EXACT_BYTES", 0)
    ferry.calibrate("hf", "streamed", save_text="streamed.txt", **SMALL)
    assert Path("kept.txt").read_bytes() == Path("streamed.txt").read_bytes()
    kept, streamed = (ferry.load(name)["blk.1.attn_q.weight.in_sum2"] for name in ("kept", "streamed"))
    assert 0 < np.abs(streamed / kept - 1).max() < 0.02


def test_only_one_layers_matrices_and_moments_are_alive(monkeypatch):
    matrices, sums, counts = weakref.WeakValueDictionary(), weakref.WeakValueDictionary(), []

    def watching(function, alive):
        def watched(*args, **kwargs):
            result = function(*args, **kwargs)
            if getattr(result, "ndim", 2) > 1:
                alive[id(result)] = result
            counts.append((len(matrices), len(sums)))
            return result

        return watched

    write("Llama", num_hidden_layers=6)
    monkeypatch.setattr(streaming, "read_stored", watching(streaming.read_stored, matrices))
    monkeypatch.setattr(recorder, "WeightMoments", watching(recorder.WeightMoments, sums))
    ferry.calibrate("hf", "calibration", write_text(), **SMALL)
    assert np.max(counts, 0).tolist() == [7, 7 + 1]  # The embedding's moments are kept from the head to the end.


@pytest.mark.parametrize("zeroed", ["nothing", "o_proj", "w1", "embed_tokens", "lm_head", "weight"])
def test_singular_moments_are_finite(zeroed):
    write("Mixtral", num_local_experts=8)
    edit_weights({name: 0 * array for name, array in weights_of().items() if zeroed in name})
    tensors = calibrate_on(torch.full((2, 16), 7))
    assert (tensors["blk.0.ffn_down_exps.weight.counts"] == 0).any()
    assert all(np.isfinite(array.astype("f4")).all() for array in tensors.values())
    assert all((array > 0).all() for name, array in tensors.items() if name.endswith(("sensitivity", "out_moments")))


@pytest.mark.parametrize("form", [("--dtype", "bf16", "--max-shard-size", "50kB"), ("--quantize", "nf4")])
def test_any_checkpoint_counts_as_its_values(form):
    write("Llama")
    convert("hf", "other/", *form)
    convert("other", "decoded/", "--dtype", "f32")
    for folder in ("other", "decoded"):
        ferry.calibrate(folder, f"{folder}.gguf", write_text(), **SMALL)
    assert Path("other.gguf").read_bytes() == Path("decoded.gguf").read_bytes()


def test_progress_rises_and_the_callers_settings_stay():
    write("Llama")
    calls, threads, state = [], torch.get_num_threads(), torch.get_rng_state()
    with torch.inference_mode():
        ferry.calibrate("hf", "calibration", progress=lambda *call: calls.append(call), **SMALL | {"threads": 2})
    phases = ["loading the model", "sampling text", "forward pass", "head", "backward pass", "writing"]
    assert list(dict.fromkeys(phase for phase, _, _ in calls)) == phases
    done, totals = zip(*((done, total) for phase, done, total in calls if phase in phases[2:5]), strict=True)
    assert list(done) == sorted(done)
    assert set(totals) == {done[-1]}
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("phase", ["sampling text", "head", "backward pass", "writing"])
def test_ctrl_c_leaves_nothing(phase):
    def interrupt(current, *_):
        if current == phase:
            raise KeyboardInterrupt

    write("Llama")
    Path("calibration").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        ferry.calibrate("hf", "calibration", save_text="saved.txt", progress=interrupt, **SMALL)
    assert sorted(os.listdir()) == ["calibration", "hf"]
    assert Path("calibration").read_text() == "old"


def test_the_command_writes_the_functions_file(capsys):
    write("GPT2")
    os.chmod(write_text(), 0o600)
    ferry.calibrate("hf", "expected", "text.txt", **SMALL)
    capsys.readouterr()
    flags = [f"--{name}={value}" for name, value in SMALL.items()]
    assert command.main(["hf", "calibration", "--text", "text.txt", "--save-text", "used.txt", "--quiet", *flags]) == 0
    assert tuple(capsys.readouterr()) == ("", "")
    assert Path("calibration").read_bytes() == Path("expected").read_bytes()
    assert Path("used.txt").read_text()[:20] in Path("text.txt").read_text()
    assert {os.stat(path).st_mode & 0o777 for path in ("calibration", "used.txt")} == {0o600}


def test_the_command_hides_the_logs_of_other_packages(caplog, monkeypatch):
    monkeypatch.setattr(command, "calibrate", lambda **_: logging.getLogger("other").warning("hidden"))
    assert command.main(["hf", "out", "--quiet"]) == 0
    logging.getLogger("other").warning("shown")
    assert caplog.messages == ["shown"]


@pytest.fixture
def refusal(capsys, monkeypatch):
    """Gives a function that runs the command, checks that it fails before the long work, and returns its message."""
    monkeypatch.setattr(job, "sample_sequences", lambda *_, **__: pytest.fail("it sampled"))
    monkeypatch.setattr(passes.Runner, "moments", lambda *_: pytest.fail("it calibrated"))

    def message_of(*arguments, status=1):
        before = sorted(Path().rglob("*"))
        capsys.readouterr()
        assert command.main([*arguments, "--quiet"]) == status
        assert sorted(Path().rglob("*")) == before
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return message_of


def test_wrong_paths_and_options_are_refused(refusal):
    write("Llama")
    write_text()
    Path("short.txt").write_text("Too short.")
    os.symlink("hf/config.json", "link")
    assert "No such file" in refusal("hf", "missing/out")
    assert "No such file" in refusal("missing", "out")
    assert "No such file" in refusal("hf", "out", "--text", "missing.txt")
    assert "No such file" in refusal("hf", "out", "--save-text", "missing/text")
    assert "Is a directory" in refusal("hf", "hf")
    assert "too little text" in refusal("hf", "out", "--text", "short.txt")
    assert "cannot use the device" in refusal("hf", "out", "--device", "cuda:99")
    for destination in ("hf/model.safetensors", "hf/tokenizer.json", "link", "text.txt"):
        assert "is an input" in refusal("hf", destination, "--text", "text.txt", status=2)
    assert "a file of the model" in refusal("hf", "hf/adapter_model.safetensors", status=2)
    assert "different files" in refusal("hf", "out", "--save-text", "./out", status=2)
    assert "at most 512" in refusal("hf", "out", "--context", "513", status=2)
    assert "at least 512" in refusal("hf", "out", "--tokens", "100", status=2)
    ferry.save("precious.gguf", {"w": np.ones(4, np.float32)})
    assert "no calibration" in refusal("hf", "precious.gguf", status=2)
    assert "a device of PyTorch" in refusal("hf", "out", "--device", "gpu", status=2)


def test_a_small_disk_is_refused(refusal, monkeypatch):
    write("Llama")
    usage = shutil.disk_usage(".")._replace(free=1 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "fewer --tokens" in refusal("hf", "out")


def test_other_models_are_refused(refusal):
    write("Llama")
    assert "not a GGUF" in refusal(str(convert("hf", Path("model.gguf"))), "out")
    save(random_model("BertModel", SIZES), "llama-bpe", Path("bert"))
    assert "an encoder" in refusal("bert", "out")
    save(random_model("OPTForCausalLM", SIZES | {"ffn_dim": 32}), "gpt-2", Path("opt"))
    assert "OPTForCausalLM" in refusal("opt", "out")
    save(random_model("LlamaModel", SIZES), "llama-bpe", Path("headless"))
    assert "head" in refusal("headless", "out")


@pytest.mark.parametrize("family", ["Llama", "GPT2", "Gemma2"])
def test_a_folder_without_a_tokenizer_is_refused(family, refusal):
    write(family)
    for path in Path("hf").glob("*token*"):
        path.unlink()
    assert "tokenizer" in refusal("hf", "out")


@pytest.mark.parametrize("has_text", [False, True])
def test_a_tokenizer_with_more_tokens_than_the_model_is_refused(has_text):
    write("Llama", vocab_size=128)
    with pytest.raises(ferry.Error, match="the model has only 128 tokens"):
        ferry.calibrate("hf", "calibration", write_text() if has_text else None, **SMALL)


def test_an_empty_list_of_texts_is_refused():
    with pytest.raises(ValueError, match="names no file"):
        ferry.calibrate("hf", "calibration", text=[])


def test_weights_that_are_not_finite_are_refused(refusal):
    write("Llama")
    name = "model.layers.1.mlp.up_proj.weight"
    edit_weights({name: weights_of()[name] * np.nan})
    assert "layer 1 are not finite" in refusal("hf", "out")


def test_a_model_that_computes_between_its_layers_is_refused(refusal, monkeypatch):
    write("Llama")
    layer = transformers.models.llama.modeling_llama.LlamaDecoderLayer
    calls = iter(range(1, 100))
    monkeypatch.setattr(
        layer, "__call__", lambda *args, **kwargs: torch.nn.Module.__call__(*args, **kwargs) + next(calls)
    )
    assert "one by one" in refusal("hf", "out")


def test_the_folders_code_is_never_run():
    write("Llama")
    Path("hf/custom.py").write_text("open('ran', 'w')")
    edit_json(Path("hf/config.json"), auto_map={"AutoConfig": "custom.Config"})
    settings = json.loads(Path("hf/tokenizer_config.json").read_text())
    Path("hf/tokenizer_config.json").write_text(
        json.dumps(settings | {"auto_map": {"AutoTokenizer": ["custom.T", None]}})
    )
    ferry.calibrate("hf", "calibration", **SMALL)
    assert not Path("ran").exists()


def test_torch_is_needed_only_to_calibrate():
    code = """
import runpy, sys, tensorferry
assert "torch" not in sys.modules
sys.modules["torch"], sys.argv, sys.stderr = None, ["", "hf", "out"], sys.stdout
try:
    runpy.run_module("tensorferry._calibration", run_name="__main__")
except SystemExit as exit:
    assert exit.code == 1
"""
    (line,) = run_python(code).splitlines()
    assert line.endswith("needs torch; install it with: pip install 'tensorferry[calibrate]'")
