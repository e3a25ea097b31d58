"""What goes from one folder to another, what an earlier output leaves behind, and who may read the result."""

import json
import os
import stat
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save

import tensorferry as ferry
from judges import torch_files
from judges.programs import convert, error_of, inspect, run

OLD, NEW = {"a": np.zeros(4, "f4"), "b": np.zeros(4, "f4")}, {"a": np.ones(4, "f4"), "b": np.ones(4, "f4")}


def write(files, folder="model"):
    for name, contents in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents if isinstance(contents, bytes) else json.dumps(contents).encode())


def files_in(folder):
    return {str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file()}


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


NEEDED = {
    "config.json": {
        "data": 1,
        "speech": "speech-lora",
        "auto_map": {"AutoModel": "modeling.Model"},
        "_name_or_path": "./data",
        "vocab_file": "token.txt",
    },
    "modules.json": [{"path": ""}, {"path": "1_Pooling"}, {"path": "projection"}],
    "modeling.py": b"from .layers.norm import Norm\nvoices = load('voices.pt')",
    "train.py": b"load('data/train.json', 'a.png')",
    "1_Pooling/config.json": {},
    "projection/model.safetensors": save(OLD),
    "speech-lora/adapter_model.safetensors": save(OLD),
    "layers/norm/__init__.py": b"",
    "speech_tokenizer/config.json": {},
    "additional_chat_templates/tools.jinja": b"{{ tools }}",
    "token.txt": b"a b",
    "optimizer_utils.py": b"",
    "voices.pt": b"voices",
    "colbert_linear.pt": b"head",
    "adapter_model.bin": b"adapter",
}
LEFT = [
    "pytorch_model.bin",
    "onnx/config.json",
    "checkpoint-500/config.json",
    "data/train.json",
    "optimizer.pt",
    "trainer_state.json",
    "secrets.yaml",
    "a.png",
]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_folder_keeps_what_its_model_needs(in_place):
    write(NEEDED | dict.fromkeys(LEFT, b"{}") | {"model.safetensors": save(NEW)})
    Path("out").mkdir()
    said = run(
        "convert", *(["../model", "./"] if in_place else ["model", "out/"]), cwd="out" if in_place else "."
    ).stderr
    assert files_in("out") == {*NEEDED, "model.safetensors"}
    assert all(Path("out", name).read_bytes() == Path("model", name).read_bytes() for name in NEEDED)
    assert "checkpoint-500/" in said
    assert "1_Pooling" not in said


@pytest.mark.parametrize("name", ["colbert_linear.pt", "2_Dense/model.safetensors", "value_head.safetensors"])
def test_a_single_file_does_not_drop_a_folders_further_weights(name):
    write({"config.json": {}, "model.safetensors": save(NEW), "tokenizer.bin": b"words", name: save(OLD)})
    assert f'"{name}" would be left out' in error_of("convert", "model", "out.safetensors")
    assert not Path("out.safetensors").exists()
    assert ferry.diff(convert("model", "out.safetensors", "--exclude", name), NEW).equal


def test_modules_and_code_come_from_a_server_that_lists_no_folders(web):
    needed = {name: NEEDED[name] for name in ("modules.json", "1_Pooling/config.json", "projection/model.safetensors")}
    code = {"modeling.py": b"from .layers import Norm", "layers.py": b"from .modeling import x", "fast.py": b""}
    classes = {"AutoModel": "modeling.Model", "AutoTokenizer": [None, "fast.Fast"], "AutoConfig": "a/b--other.Config"}
    write(needed | code | {"config.json": {"auto_map": classes}, "model.safetensors": save(NEW)})
    assert files_in(convert(f"{web.url}/model/", "out/")) == files_in("model")


def test_subfolders_that_go_round_in_circles():
    write({"config.json": {}, "model.safetensors": save(NEW), "1_Pooling/config.json": {}})
    Path("model/1_Pooling/again").symlink_to(".")
    assert "subfolders are over 8 deep" in error_of("convert", "model", "out/")
    assert ferry.diff(convert("model", "out.safetensors"), NEW).equal


@pytest.mark.parametrize("name", ["tuned.safetensors", "tuned/weights.safetensors"])
def test_the_weights_that_the_config_names(name):
    write({"config.json": {"transformers_weights": name, "x": 1}, "model.safetensors": save(OLD), name: save(NEW)})
    convert("model", "out/")
    assert ferry.diff(load_file("out/model.safetensors"), NEW).equal
    assert json.loads(Path("out/config.json").read_text()) == {"x": 1}


@pytest.mark.parametrize("name", ["absent.safetensors", "../outside.safetensors"])
def test_named_weights_must_be_in_the_folder(name):
    write({"config.json": {"transformers_weights": name}, "model.safetensors": save(OLD)})
    Path("outside.safetensors").write_bytes(save(NEW))
    assert "not a file in the model's folder" in error_of("convert", "model", "out/")


@pytest.mark.parametrize(
    ("stem", "config"),
    [
        ("diffusion_pytorch_model", "config.json"),
        ("adapter_model", "adapter_config.json"),
        ("consolidated", "params.json"),
    ],
)
def test_weights_keep_the_name_that_their_library_looks_for(stem, config):
    write({config: {}, f"{stem}.safetensors": save(NEW)})
    assert files_in(convert("model", "out/", "--dtype", "f16")) == {config, f"{stem}.safetensors"}


def test_an_adapter_is_not_split_into_shards_that_peft_cannot_load():
    write({"adapter_config.json": {}, "adapter_model.safetensors": save(NEW)})
    assert "takes no shards" in error_of("convert", "model", "out/", "--max-shard-size", "1")


def test_the_slices_of_one_model_are_not_offered_as_alternatives():
    write({f"consolidated.0{rank}.pth": torch_files.checkpoint({}) for rank in range(2)})
    assert "holds a slice of the matrices of one model" in error_of("convert", "model", "out.safetensors")


@pytest.mark.parametrize("ending", ["safetensors", "gguf"])
def test_new_shards_replace_an_old_file_and_old_shards(ending):
    Path("out").mkdir()
    ferry.save(f"out/model.{ending}", OLD)
    Path(f"out/model-v2.{ending}").touch()
    for tensors in (OLD | {"c": OLD["a"]}, NEW):
        written = ferry.save(f"out/model.{ending}", tensors, max_shard_size=1).files
        assert {f"out/{name}" for name in files_in("out")} == {*written, f"out/model-v2.{ending}"}


def test_a_new_file_replaces_old_shards_unless_they_are_its_source():
    Path("out").mkdir()
    shards = ferry.save("out/model.safetensors", OLD, max_shard_size=1).files
    convert("out/model.safetensors.index.json", "out/model.safetensors")
    assert all(map(os.path.exists, shards))
    ferry.save("out/model.safetensors", {"a": ferry.open("out/model.safetensors.index.json")["a"]})
    ferry.save("out/model", NEW, to="safetensors")
    assert all(map(os.path.exists, shards))
    Path("out/model").unlink()
    ferry.save("out/model.safetensors", NEW)
    assert files_in("out") == {"model.safetensors"}


def test_a_failed_job_removes_nothing():
    ferry.save("model.safetensors", OLD)
    with pytest.raises(ferry.InexactError):
        ferry.save("model.safetensors", NEW | {"c": np.array([1e9])}, dtype="f16", max_shard_size=1)
    assert files_in(".") == {"model.safetensors"}


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644, 0o400, 0o755])
@pytest.mark.parametrize("options", [["b.npz"], ["b.gguf", "--max-shard-size", "1"], ["b/"]])
def test_a_new_file_is_as_private_as_its_source(mode, options):
    Path("a").write_bytes(save(NEW))
    Path("a").chmod(mode)
    convert("a", *options)
    assert {mode_of(name) for name in files_in(".") - {"a"}} == {0o600 | (mode & 0o044)}


def test_lazy_tensors_and_file_objects_are_as_private_as_their_files():
    Path("a").write_bytes(save(NEW))
    Path("a").chmod(0o600)
    ferry.save("lazy.npz", ferry.open("a"))
    with Path("a").open("rb") as file:
        ferry.convert(file, "object.npz")
    assert mode_of("lazy.npz") == mode_of("object.npz") == 0o600


def test_each_file_of_a_folder_is_as_private_as_its_source():
    write({"config.json": {}, "notes.txt": b"private", "model.safetensors": save(NEW)})
    Path("model/notes.txt").chmod(0o600)
    Path("model").chmod(0o750)
    convert("model", "out/")
    modes = {name: mode_of(Path("out", name)) for name in (".", *files_in("out"))}
    assert modes == {".": 0o750, "config.json": 0o644, "notes.txt": 0o600, "model.safetensors": 0o644}


def write_checkpoint():
    settings = {"hub_token": "made up", "note": "hf_" + "x" * 34, "eos_token": "</s>", "output_dir": "/home/someone"}
    settings |= {"argv": ["--token", "hf_" + "x" * 34], "wandb": {"key": "made up"}, "secrets": {"mine": "made up"}}
    settings |= {
        "github_token": "made_up_0123456789abcdef",
        "label_key": "cell_type_annotation_level_2",
        "database": "postgres://me:made-up@localhost/runs",
    }
    settings |= {"command": "train.py --password made-up", "data": "https://localhost/a?X-Amz-Signature=made-up"}
    model = {"w": torch_files.tensor(NEW["a"]), "version": 2}
    moments = {"m": torch_files.tensor(NEW["a"]), "lr": 0.1}
    Path("a.pt").write_bytes(torch_files.checkpoint({"model": model, "optimizer": moments, "args": settings}))


@pytest.mark.parametrize(
    "options",
    [
        ["--include", "model.*", "--rename", "model.="],
        ["--include", "model.*"],
        ["--exclude", "optimizer.*", "--strip-prefix", "model."],
    ],
)
def test_a_runs_settings_stay_behind_when_its_model_is_taken(options):
    write_checkpoint()
    assert inspect(convert("a.pt", "out.safetensors", *options))["metadata"] == {"model.version": "2"}


def test_a_whole_checkpoint_keeps_its_settings_but_no_credentials():
    write_checkpoint()
    keys = set(inspect(convert("a.pt", "out.gguf"))["metadata"])
    assert keys == {"model.version", "optimizer.lr", "args.eos_token", "args.output_dir", "args.label_key"}


def test_excluding_an_entry_that_is_no_tensor_keeps_the_other_settings():
    root = {"w": torch_files.tensor(NEW["a"]), "dates": np.array(["2020"], "M8[s]"), "epoch": 3, "note": "x"}
    Path("a.pt").write_bytes(torch_files.checkpoint(root))
    output = convert("a.pt", "out.safetensors", "--exclude", "dates", "--exclude", "note")
    assert inspect(output)["metadata"] == {"epoch": "3"}
