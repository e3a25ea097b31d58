"""Several names in --quantize, with {quant} in the destination."""

import itertools
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from judges import checkpoints, diffusion
from judges.arrays import gaussian
from judges.folders import write_adapter, write_folder, write_multimodal
from judges.models import random_importance, write_imatrix, write_model
from judges.programs import BUILD, PROGRAM, convert, error_of, peak_memory, run
from judges.safetensors_files import write_arrays
from judges.vocabularies import write_large_tokenizer

SIX = "Q3_K_M,Q4_K_S,Q4_K_M,Q5_K_M,Q6_K,Q8_0"
MANY = f"{SIX},Q2_K,Q2_K_S,Q3_K_S,Q3_K_L,Q5_K_S,Q4_0,Q4_1,Q5_0,Q5_1,IQ4_NL,IQ4_XS,TQ1_0,TQ2_0,MXFP4_MOE"
MANY += ",F16,BF16,F32,COPY,Q1_0,IQ3_S,IQ3_M"
WIDE = {"hidden_size": 256, "intermediate_size": 512}


def tree(folder="."):
    """Maps each path under the folder to its contents. A folder has None."""
    return {str(p.relative_to(folder)): p.read_bytes() if p.is_file() else None for p in Path(folder).rglob("*")}


def assert_as_own_runs(source, pattern, names, *options):
    """Writes a set into set/, and each of its members alone into own/. Returns the set's result."""
    for folder in ("set", "own"):
        shutil.rmtree(folder, ignore_errors=True)
        Path(folder).mkdir()
    result = run("convert", source, f"set/{pattern}", "--quantize", names, *options)
    for name in names.split(","):
        destination = f"own/{pattern}".replace("{quant}", name)
        Path(destination).parent.mkdir(parents=True, exist_ok=True)
        run("convert", source, destination, "--quantize", name, *options)
    ours, theirs = tree("set"), tree("own")
    assert sorted(ours) == sorted(theirs)
    assert [path for path in ours if ours[path] != theirs[path]] == []
    return result


def warnings_in(result):
    return [line for line in result.stderr.splitlines() if "warning" in line]


@pytest.fixture
def model():
    return write_model(Path("model.gguf"))


@pytest.fixture
def imatrix(model):
    return write_imatrix(Path("imatrix.gguf"), random_importance(model))


def test_every_kind_of_mix_at_once(model, imatrix):
    assert_as_own_runs(model, "m-{quant}.gguf", f"{MANY},IQ1_M,IQ2_M,IQ2_XS,IQ3_XXS", "--imatrix", imatrix)


@pytest.mark.parametrize("seed", range(6))
def test_random_sets(seed):
    draw = random.Random(seed)
    architecture, experts = draw.choice([("llama", 0), ("qwen2moe", 3), ("bert", 0), ("llama", 4)])
    sizes = {"width": draw.choice([96, 256]), "hidden": draw.choice([288, 768]), "vocab": draw.choice([33, 2100])}
    model = write_model(Path("model.gguf"), architecture, experts=experts, tied=draw.random() < 0.5, **sizes)
    imatrix = write_imatrix(Path("imatrix.dat"), random_importance(model))
    choices = [["--imatrix", imatrix], ["--pure"], ["--tensor-type", "ffn_up=q5_0"], ["--max-shard-size", "300kB"]]
    choices += [["--leave-output-tensor"], ["--token-embedding-type", "q8_0"], ["--sync"], ["--report"]]
    names = draw.sample([name for name in MANY.split(",") if name != "Q2_K_S"], 4)
    options = itertools.chain(*draw.sample(choices, 3), ["--threads", draw.randint(1, 5)])
    assert_as_own_runs(model, "m-{quant}.gguf", ",".join(names), *options)


def test_pruned_layers_keep_their_importance_in_every_member():
    model = write_model(Path("model.gguf"), layers=3)
    imatrix = write_imatrix(Path("imatrix.gguf"), random_importance(model))
    assert_as_own_runs(model, "m-{quant}.gguf", "COPY,IQ3_XXS,Q4_K_S,Q4_K_M", "--imatrix", imatrix, "--prune-layers", 0)


def test_members_that_order_and_shape_their_tensors_differently():
    model = write_model(Path("model.gguf"), "bert")  # It has a tensor of shape [1, 1, 256].
    assert_as_own_runs(model, "m-{quant}.gguf", "COPY,F16,Q4_K_M")
    assert_as_own_runs(model, "m-{quant}.gguf", "Q8_0,COPY", "--max-shard-size", "200kB")


def test_a_quantized_source_is_copied_for_one_member_and_decoded_for_others(model):
    source = convert(model, Path("q8.gguf"), "--quantize", "Q8_0")
    assert_as_own_runs(source, "m-{quant}.gguf", "Q4_0,Q8_0,F16,Q6_K", "--allow-requantize")
    assert "Q4_0: tensor" in error_of("convert", source, "m-{quant}.gguf", "--quantize", "Q8_0,Q4_0")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_transposed_and_compressed_storage(dtype):
    arrays = {"a": gaussian(2304, 1024).T, "b": gaussian(700, 512), "odd": gaussian(5, 96), "none": gaussian(0, 256)}
    arrays = {name: (array.astype("f8") * (1 + 2**-30)).astype(dtype, order="K") for name, array in arrays.items()}
    for save in (np.savez, np.savez_compressed):
        save("in.npz", **arrays)
        assert_as_own_runs("in.npz", "m-{quant}.gguf", "Q4_K_M,BF16,Q8_0,F32", "--allow-inexact")


def test_casts_through_shared_floats_keep_every_bit_pattern():
    write_arrays(Path("in.safetensors"), {"w": np.arange(1 << 16, dtype="u2").view("f2").reshape(256, 256)})
    assert_as_own_runs("in.safetensors", "m-{quant}.gguf", "BF16,F32,F16")


def test_a_folder_with_an_adapter():
    source = write_folder(**WIDE)
    assert_as_own_runs(source, "m-{quant}.gguf", "Q4_K_M,COPY,F16,Q8_0", "--lora", write_adapter(source))


def test_metadata_options_reach_every_member(model):
    Path("chat.jinja").write_text("{{ messages }}")
    options = ["--chat-template", "chat.jinja", "--metadata-file", "general.description=chat.jinja"]
    assert_as_own_runs(model, "m-{quant}.gguf", "COPY,Q4_0,Q8_0", *options, "--remove-metadata", "general.file_type")
    shutil.copy("chat.jinja", "Q8_0.gguf")
    arguments = ["--quantize", "Q4_0,Q8_0", "--chat-template", "Q8_0.gguf"]
    assert "Q8_0.gguf is an input" in error_of("convert", model, "{quant}.gguf", *arguments)


def test_a_diffusion_model():
    write_arrays(Path("flux.safetensors"), diffusion.random_weights(diffusion.flux()))
    assert_as_own_runs("flux.safetensors", "flux-{quant}.gguf", "Q4_K_S,F16,Q8_0")


def test_shards_in_a_folder_for_each_member(model):
    result = assert_as_own_runs(model, "{quant}/all/m-{quant}.gguf", "Q4_K_M,F16", "--max-shard-size", "1MB")
    assert "set/F16/all/m-F16-00001-of-0000" in result.stderr
    first = min(Path("set/F16/all").iterdir())
    shutil.move(first.parent, "split")
    assert_as_own_runs(f"split/{first.name}", "m-{quant}.gguf", "Q4_0,Q8_0", "--keep-split")


def test_more_shards_than_file_descriptors():
    model = write_model(Path("model.gguf"), layers=8, rows=2)
    arguments = ["convert", model, "m-{quant}.gguf", "--quantize", SIX, "--max-shard-size", 1, "--threads", 2]
    run(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48)))
    assert len(list(Path().glob("m-*.gguf"))) == 6 * 75


def test_sbs():
    write_arrays(Path("in.safetensors"), {"small": gaussian(300, 1000) / 8, "scaled": gaussian(70, 33) * 9})
    assert_as_own_runs("in.safetensors", "m-{quant}.sbs", "sfp,nuq,i8,bf16")
    scaled = shutil.copy("set/m-sfp.sbs", "scaled.sbs")
    assert_as_own_runs(scaled, "m-{quant}.sbs", "nuq,sfp,f32", "--allow-requantize")
    assert_as_own_runs(write_folder("gemma2"), "m-{quant}.sbs", "sfp,nuq", "--allow-inexact")


def test_nf4_and_fp8():
    source = write_folder(**WIDE)
    assert_as_own_runs(source, "m-{quant}/", "nf4,fp8", "--max-shard-size", "400kB", "--report")
    run("convert", source, "double-{quant}/", "--quantize", "nf4,fp8", "--double-quant")
    run("convert", source, "alone/", "--quantize", "nf4", "--double-quant")
    assert tree("double-nf4") == tree("alone")


def test_one_mmproj_for_all_or_one_for_each():
    source = write_multimodal()
    for name in ("F16", "Q8_0"):
        run("convert", source, f"{name}.gguf", "--quantize", name, "--mmproj", f"mmproj-{name}.gguf")
    expected = {path.name: path.read_bytes() for path in Path().glob("*.gguf")}
    for folder in ("one", "each"):
        Path(folder).mkdir()
    result = run("convert", source, "one/{quant}.gguf", "--quantize", "F16,Q8_0", "--mmproj", "one/mmproj-Q8_0.gguf")
    assert tree("one") == {name: data for name, data in expected.items() if name != "mmproj-F16.gguf"}
    assert result.stderr.count("mmproj-Q8_0.gguf") == 1
    run("convert", source, "each/{quant}.gguf", "--quantize", "F16,Q8_0", "--mmproj", "each/mmproj-{quant}.gguf")
    assert tree("each") == expected
    arguments = ["--quantize", "F16,Q8_0", "--mmproj", "F16.gguf"]
    assert "one file" in error_of("convert", source, "{quant}.gguf", *arguments, status=2)


@pytest.mark.parametrize(
    ("kind", "pattern", "names"),
    [
        ("gguf", "m-{quant}.gguf", f"COPY,{SIX}"),
        ("folder", "m-{quant}.gguf", SIX),
        ("imatrix", "m-{quant}.gguf", "Q8_0,Q4_K_S,Q4_K_M"),
        ("adapter", "m-{quant}.gguf", "Q4_0,F16,Q8_0"),
        ("npz", "m-{quant}.gguf", "Q4_0,F16,Q8_0"),
        ("gguf", "m-{quant}.sbs", "sfp,nuq"),
        ("folder", "m-{quant}/", "nf4,fp8"),
        ("npz", "m-{quant}.safetensors", "nf4,fp8"),
    ],
)
def test_a_set_downloads_no_more_than_one_member_does(web, kind, pattern, names):
    # Each source is larger than what the reader of a URL keeps in its cache.
    options = ["--raw", "--exclude", "blk.*", "--rename", ".weight="] * pattern.endswith(".sbs")
    if kind in ("gguf", "imatrix"):
        source = write_model(Path("model.gguf"), vocab=32768)
    elif kind == "npz":
        np.savez_compressed(source := "in.npz", **{f"w{i}": gaussian(1024, 2048, seed=i) for i in range(4)})
    else:
        source = f"{write_folder(hidden_size=512, intermediate_size=5632)}/"
    if kind == "imatrix":
        options += ["--imatrix", f"{web.url}/{write_imatrix(Path('imatrix.gguf'), random_importance(source))}"]
    if kind == "adapter":
        options += ["--lora", f"{web.url}/{write_adapter()}/"]
    costs = []
    for folder, quantize in ("one", names.rpartition(",")[2]), ("all", names):
        web.reset()
        Path(folder).mkdir()
        run("convert", f"{web.url}/{source}", f"{folder}/{pattern}", "--quantize", quantize, *options)
        costs.append((len(web.requests), web.bytes_sent))
    assert costs[1] == costs[0]
    Path("local").mkdir()
    options = [option.removeprefix(f"{web.url}/") for option in options]
    run("convert", source, f"local/{pattern}", "--quantize", names, *options)
    assert tree("all") == tree("local")


def test_a_doubt_about_a_remote_checkpoint_reaches_the_user_of_a_set(web):
    layer = checkpoints.trained_gptq(256, 256, v2=True)
    layer.config["checkpoint_format"] = "gptq"
    layer.write()
    options = ["--allow-requantize", "--allow-inexact"]
    result = assert_as_own_runs(f"{web.url}/model/", "{quant}.safetensors", "nf4,fp8", *options)
    assert result.stderr.count("centred on 0 only as v2") == 1


@pytest.mark.parametrize(("pattern", "names"), [("{quant}.gguf", SIX), ("{quant}.safetensors", "nf4,fp8")])
def test_a_compressed_source_is_read_once_and_its_checksum_is_checked(pattern, names):
    np.savez_compressed("in.npz", w=gaussian(512, 512))
    size = Path("in.npz").stat().st_size
    # The shell's count of bytes read includes those of a child that has ended.
    script = '"$@" && grep rchar /proc/$$/io; true'
    command = ["sh", "-c", script, "sh", PROGRAM, "convert", "in.npz", pattern, "-q", "--quantize"]
    one, all_ = (int(subprocess.check_output([*command, own]).split()[1]) for own in (names.partition(",")[0], names))
    copy = 2 * 512 * 512 * 4 * ("nf4" in names)
    assert size < one
    assert all_ < one + copy + size / 10

    data = bytearray(Path("in.npz").read_bytes())
    data[data.rindex(b"PK\1\2") + 16] ^= 1
    Path("in.npz").write_bytes(data)
    before = tree()
    assert "CRC" in error_of("convert", "in.npz", pattern, "--quantize", names)
    assert tree() == before


@pytest.mark.parametrize(
    ("pattern", "names", "written"),
    [
        ("m-{quant}.gguf", "q4_k, 7,1,bf16 ", ["m-BF16.gguf", "m-F16.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf"]),
        ("{quant}/{quant}.gguf", "q5_k", ["Q5_K_M", "Q5_K_M/Q5_K_M.gguf"]),
        ("{quant}.sbs", "SFP,sbs_i8,BF16", ["bf16.sbs", "i8.sbs", "sfp.sbs"]),
        ("{quant}.safetensors", "NF4", ["nf4.safetensors"]),
    ],
)
def test_the_placeholder_becomes_the_canonical_name(pattern, names, written):
    write_arrays(Path("in.safetensors"), {"w": gaussian(4, 256)})
    Path("out").mkdir()
    run("convert", "in.safetensors", f"out/{pattern}", "--quantize", names)
    assert sorted(tree("out")) == written


@pytest.mark.parametrize(
    ("destination", "names", "status", "message"),
    [
        ("m-{quant}.gguf", "Q8_0,Q4_K_X", 2, '"Q4_K_X"'),
        ("m-{quant}.gguf", "Q8_0,nf4", 2, "gguf cannot hold nf4"),
        ("m-{quant}.gguf", "Q8_0,Q4_0,Q8_0", 2, "Q8_0 twice;"),
        ("m-{quant}.gguf", "Q4_K,Q8_0,15", 2, 'Q4_K_M twice, as "Q4_K" and "15"'),
        ("m-{quant}.gguf", "Q8_0,,Q4_0", 2, 'name 2 in --quantize "Q8_0,,Q4_0" is empty'),
        ("m-{quant}.gguf", "Q8_0,", 2, "name 2 in"),
        ("m-{quant}.gguf", "Q8_0,Q2_K_S", 1, "Q2_K_S needs an importance matrix"),
        ("out/m.v1.gguf", "Q8_0,Q4_0", 2, '"out/m.v1-{quant}.gguf"'),
        ("out/", "nf4,fp8", 2, '"out/{quant}/"'),
        ("m-{quant}.gguf", None, 2, "stands for a name of --quantize"),
        ("m-{quant}.gguf", "Q8_0,F32", 1, "m-F32.gguf is the source"),
        ("m-{quant}.gguf", "Q8_0,Q5_0", 1, "m-Q5_0.gguf: Is a directory"),
        ("m-{quant}.gguf", "Q8_0,Q5_1", 2, '"m-Q8_0.gguf" and "m-Q5_1.gguf", which are one file'),
        ("m-{quant}.gguf/x.gguf", "Q4_0,Q8_0", 1, "m-Q8_0.gguf: Not a directory"),
        ("{quant}/../x.gguf", "Q4_0,Q8_0", 2, "which are one file"),
        ("missing/{quant}/m.gguf", "Q4_0,Q8_0", 1, "missing/Q4_0: No such file"),
    ],
)
def test_a_bad_entry_stops_the_job_before_anything_is_written(model, destination, names, status, message):
    Path("m-Q8_0.gguf").write_text("old")
    Path("m-F32.gguf").symlink_to(model)
    Path("m-Q5_1.gguf").symlink_to("m-Q8_0.gguf")
    Path("m-Q5_0.gguf").mkdir()
    before = tree()
    assert message in error_of("convert", model, destination, *(["--quantize", names] if names else []), status=status)
    assert tree() == before


def test_values_that_one_member_cannot_hold_stop_all():
    write_arrays(Path("in.safetensors"), {"w": gaussian(8, 256) * 1e6})
    assert "overflowed f16" in error_of("convert", "in.safetensors", "{quant}/m.gguf", "--quantize", "BF16,F16")
    assert list(tree()) == ["in.safetensors"]


def test_each_warning_is_given_once(model, imatrix):
    def warnings(names, *options):
        return warnings_in(run("convert", model, "m-{quant}.gguf", "--quantize", names, *options))

    assert warnings("Q8_0,Q4_K_M,F16,COPY", "--imatrix", imatrix) == []
    for names in ("Q8_0,F16", "Q8_0,COPY", "COPY"):
        [idle] = warnings(names, "--imatrix", imatrix)
        assert idle.startswith("warning: --imatrix changes no tensor")
    [ignored] = warnings("Q4_0,COPY", "--imatrix", imatrix, "--tensor-type", "ffn_up=q5_0")
    assert ignored.startswith("warning: COPY changes no tensor")
    unmatched, glob = sorted(warnings("Q8_0,Q4_0", "--tensor-type", "nothing=q4_0", "--exclude", "nothing"))[::-1]
    assert ("nothing" in unmatched, "nothing" in glob, "Q8_0" in unmatched + glob) == (True, True, False)
    [partial] = warnings("Q8_0,Q4_0,Q6_K", "--imatrix", imatrix, "--exclude-weights", "ffn_up")
    assert "Q4_0, Q6_K: the importance matrix has no entry" in partial


def test_what_is_printed(model):
    def output(names, *options):
        return run("convert", model, "m-{quant}.gguf", "--quantize", names, *options)

    plan = output("Q4_K_M,Q8_0", "--dry-run", "--report").stdout
    assert list(tree()) == ["model.gguf"]
    rows = [line.split() for line in plan.splitlines()]
    assert ["name", "shape", "from", "Q4_K_M", "Q8_0"] in rows
    assert ["output.weight", "[512,", "256]", "bf16", "q6_k", "q8_0"] in rows

    result = output("Q4_K_M,Q8_0", "--report")
    *members, total = result.stderr.splitlines()
    assert total.startswith("wrote 2 files, ")
    assert result.stdout in plan
    for name, line in zip(["Q4_K_M", "Q8_0"], members, strict=True):
        alone = output(name, "--report")
        assert alone.stderr.startswith(f"{line} in ")
        assert alone.stdout.replace("Errors", f"Errors of {name}") in result.stdout
        assert f"({Path(f'm-{name}.gguf').stat().st_size} bytes)" in plan
        assert line.replace("wrote", "would write") in plan


def test_memory_does_not_grow_with_the_set():
    source = write_folder(tokenizer="none", hidden_size=32, vocab_size=100_000)
    write_large_tokenizer(source, 100_000)
    model = convert(source, Path("model.gguf"))
    assert model.stat().st_size > 2 * 100_000 * 32 * 2 + 5e6  # The vocabulary is large.
    sets = ("Q4_0", SIX, MANY.replace("Q2_K_S,", ""))
    one, six, many = (peak_memory("convert", model, "{quant}.gguf", "--quantize", own, "--threads", 2) for own in sets)
    assert six < 64 << 20
    assert max(six, many) < one + (8 << 20)


def faulty(kind, at, arguments):
    """Runs with the given call failing or killed. Returns the result, and that call's name if it was reached."""
    environment = {"LD_PRELOAD": str(BUILD / "tests/libfaults.so"), "FAULT_KIND": kind, "FAULT_AT": str(at)}
    result = subprocess.run([PROGRAM, *arguments], env=os.environ | environment, capture_output=True, text=True)
    return result, result.stderr.partition("fault in ")[2].partition("\n")[0]


def replacing_job(pattern, names, *options):
    """Prepares out/ with old files of the first and last members. Returns the arguments, and the old and new trees."""
    for seed, name in enumerate(["old", "new"]):
        write_arrays(Path(f"{name}.safetensors"), {key: gaussian(2, 64, seed=seed) for key in "ab"})
    Path("out").mkdir()
    if not pattern.endswith("/"):
        run("convert", "old.safetensors", pattern, "--quantize", f"{names[0]},{names[-1]}", *options)
    shutil.copytree("out", "before")
    arguments = ["convert", "new.safetensors", pattern, "--quantize", ",".join(names), "--threads", "1", *options]
    run(*arguments)
    return arguments, tree("before"), tree("out")


def reset():
    shutil.rmtree("out")
    shutil.copytree("before", "out")


@pytest.mark.parametrize(
    "job",
    [
        ("out/m-{quant}.gguf", ["Q4_0", "F16", "Q8_0"]),
        ("out/{quant}/m.gguf", ["Q4_0", "F16", "Q8_0"]),
        ("out/{quant}/m.gguf", ["Q4_0", "F16", "Q8_0"], "--max-shard-size", "1"),
        ("out/{quant}/model/", ["nf4", "fp8"]),
    ],
)
def test_each_write_fails(job):
    arguments, old, new = replacing_job(*job)
    for at in itertools.count():
        reset()
        result, call = faulty("write", at, arguments)
        assert tree("out") == (old if result.returncode else new), (at, call)
        assert result.returncode == 0 or "No space left" in result.stderr
        if not call:
            break
    assert at > 10


def test_a_kill_before_the_commit_leaves_nothing_and_a_later_one_only_whole_files():
    arguments, old, new = replacing_job("out/{quant}/m.gguf", ["Q4_0", "F16", "Q8_0"])
    for at in itertools.count():
        reset()
        call, left = faulty("kill", at, arguments)[1], tree("out")
        if not call:
            break
        if call in ("pwrite", "fallocate"):
            assert left == old
        assert all(left.get(path) in (old.get(path), new[path]) for path in new)
    assert at > 10


def test_an_interrupt_leaves_nothing(web, model):
    web.answer = lambda request: replace(web.usual(request), cut=1 << 20, stalls=True)
    command = [PROGRAM, "convert", f"{web.url}/{model}", "{quant}/m.gguf", "--quantize", SIX, "--max-shard-size", "1MB"]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        while process.poll() is None and not Path("Q8_0/m.gguf.partial").exists():
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert list(tree()) == ["model.gguf"]
