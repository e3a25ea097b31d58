"""Released tokenizers: their own libraries, llama.cpp and the folder that comes back have to give the same ids."""

import contextlib
import json
import re
import shutil
import time
import urllib.error
import urllib.request
from dataclasses import replace
from pathlib import Path

import mistral_common
import pytest
import tiktoken
import transformers
from huggingface_hub import hf_hub_download
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from judges import llama_cpp, servers, tiny_models, vocabularies
from judges import released_tokenizers as released
from judges.folders import edit_json, inexact_cause, read_json, write_folder
from judges.gguf_files import read_keys
from judges.programs import PEERS, convert, run, run_peer
from judges.released_tokenizers import CAMEL_CASE, MARKS, PATTERNS, RELEASED, SIZE, TEXT

OUT = Path("model.gguf")
MISTRAL_FILES = Path(mistral_common.__file__).with_name("data")
LONG_TEXT = TEXT + CAMEL_CASE + "\n".join(vocabularies.CORPUS[:400])
CHAT = [("system", "Be brief."), ("user", "Hi there"), ("assistant", "Hello!"), ("user", "Why?\n")]
MESSAGES = [{"role": role, "content": content} for role, content in CHAT]

ONE_EXPERT = {"num_local_experts": 2, "num_experts_per_tok": 1}
LATENT = {"num_key_value_heads": 4, "q_lora_rank": 8, "kv_lora_rank": 8, "first_k_dense_replace": 2}
MAMBA = {"mamba_num_heads": 4, "mamba_head_dim": 8, "ssm_state_size": 16, "n_groups": 1}
GEMMA4 = {"head_dim": 16, "global_head_dim": 32, "hidden_size_per_layer_input": 0}
# For each tokenizer: the model's class and settings, the `pre` that we write, and those of llama.cpp's converter.
MODELS = {
    "Qwen3": ("Qwen3", {}, "qwen2", ["qwen2"]),
    "Qwen3.5": ("Qwen3_5", {"full_attention_interval": 2, "linear_num_key_heads": 2}, "qwen35", ["qwen35"]),
    "Gemma 4": ("Gemma4", GEMMA4 | {"layer_types": ["sliding_attention", "full_attention"]}, None, ["gemma4"]),
    "gpt-oss": ("GptOss", ONE_EXPERT | {"rope_parameters": {"rope_type": "default"}}, "gpt-4o", ["gpt-4o"]),
    "DeepSeek V2": ("DeepseekV2", LATENT | {"num_experts_per_tok": 2}, "deepseek-llm", ["deepseek-llm"]),
    "DeepSeek V3": ("DeepseekV3", LATENT, "deepseek-v3", ["deepseek-v3"]),
    "GLM-4": ("Glm4", {}, "glm4", ["glm4", "chatglm-bpe"]),
    "MiniMax-M2": ("MiniMaxM2", ONE_EXPERT, "minimax-m2", ["minimax-m2"]),
    "Ministral 3": ("Mistral", {"sliding_window": None}, "tekken", ["tekken", "pixtral"]),
    "Llama 4": ("Llama4", ONE_EXPERT | {"intermediate_size_mlp": 32, "num_hidden_layers": 4}, "llama4", ["llama4"]),
    "Phi-3": ("Phi3", {}, "default", ["default"]),
    "Phi-4": ("Phi3", {}, "dbrx", ["dbrx"]),
    "Phi-4-mini": ("Phi3", {}, "gpt-4o", ["gpt-4o"]),
    "Granite 3": ("Granite", {}, "smollm", ["refact"]),
    "Granite 4": ("Granite", {}, "dbrx", ["dbrx"]),
    "LFM2": ("Lfm2", {"layer_types": ["conv", "full_attention"], "block_multiple_of": 16}, "lfm2", ["lfm2"]),
    "Nemotron-H": ("NemotronH", MAMBA | {"hybrid_override_pattern": "M*"}, "tekken", ["pixtral"]),
    "OLMo 2": ("Olmo2", {}, "dbrx", ["dbrx"]),
    "SmolLM3": ("SmolLM3", {}, "llama-bpe", ["smaug-bpe"]),
}
# llama.cpp keeps the spaces beside Phi-4's special tokens.
UNSPACED = ["Phi-4", "Phi-4-mini"]
# llama.cpp stops at these too, because of their text. The small Gemma vocabulary has Gemma 3's markers.
FURTHER_STOPS = {"Phi-3": ["</s>"], "Gemma 4": ["<end_of_turn>"]}


def write_model(name, folder=Path("hf"), **changes):
    """Saves a model that has no tokenizer yet."""
    family, settings, _, _ = MODELS[name]
    architecture = getattr(transformers, f"{family}ForCausalLM")
    sizes = tiny_models.SIZES | {"vocab_size": SIZE, "bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
    architecture(architecture.config_class(**json.loads(json.dumps(sizes | settings | changes)))).save_pretrained(
        folder
    )
    return folder


def write_small_llama(size, **config):
    return write_folder(tokenizer="none", vocab_size=size, hidden_size=32, head_dim=8, eos_token_id=None, **config)


def stops_in_llama_cpp(path):
    log = run_peer("llama-tokenize", "-m", path, "-p", "a")
    return {int(found) for found in re.findall(r"EOG token += (\d+)", log)}


def comes_back(path, *options):
    """Returns the tokenizer that transformers loads from the folder that is made of a GGUF."""
    shutil.rmtree("back", ignore_errors=True)
    run("convert", path, "back/", *options)
    return AutoTokenizer.from_pretrained("back")


def as_upstream(pre):
    return "--metadata", "tokenizer.tensorferry.pipeline={}", "--metadata", f"tokenizer.ggml.pre={pre}"


@contextlib.contextmanager
def chat_server(path):
    """Yields a function that gives the ids of a chat's prompt, as llama-server makes them."""
    port = servers.free_port()

    def post(route, **request):
        url = f"http://127.0.0.1:{port}/{route}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(1200):
            try:
                return json.load(opener.open(url, json.dumps(request).encode()))
            except urllib.error.HTTPError as error:
                if error.code != 503:  # That status means that the model is still loading.
                    raise
                time.sleep(0.05)
        raise TimeoutError(url)

    def prompt_ids(messages):
        return post("tokenize", content=post("apply-template", messages=messages)["prompt"], add_special=True)["tokens"]

    command = [
        PEERS / "bin/llama-server",
        "-m",
        path,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--no-warmup",
        "-t",
        "1",
    ]
    with servers.running(command, port, Path("server.log")):
        yield prompt_ids


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_tokenizer(name):
    tokens, (_, _, ours, upstreams) = RELEASED[name].added(), MODELS[name]
    original = RELEASED[name].write(write_model(name))
    assert run("convert", "hf", OUT, "--quiet").stderr == ""
    assert read_keys(OUT).get("tokenizer.ggml.pre") == ours
    spaced, unspaced = (TEXT + CAMEL_CASE + gap.join(tokens) + "." for gap in (" \n x ", "x"))
    text = unspaced if name in UNSPACED else spaced
    assert llama_cpp.token_ids(OUT, text) == original.encode(text).ids
    stops = set(read_json("hf/generation_config.json")["eos_token_id"])
    stops |= {original.token_to_id(text) for text in FURTHER_STOPS.get(name, [])}
    assert stops_in_llama_cpp(OUT) == stops

    texts = [spaced + MARKS + " cafe\u0301", "", " a"]
    assert comes_back(OUT)(texts).input_ids == [encoding.ids for encoding in original.encode_batch(texts)]
    assert (
        json.loads(Tokenizer.from_file("back/tokenizer.json").to_str())["added_tokens"]
        == json.loads(original.to_str())["added_tokens"]
    )
    stated = read_json("back/generation_config.json")["eos_token_id"]
    assert (set(stated) if len(stops) > 1 else {stated}) == stops
    for pre in upstreams:
        hard = text + MARKS + " cafe\u0301"
        assert comes_back(OUT, *as_upstream(pre))(hard).input_ids == original.encode(hard).ids


def test_the_vocabulary_tells_the_patterns_apart():
    text = TEXT + CAMEL_CASE + MARKS
    assert len({tuple(released.byte_level(name).encode(text).tokens) for name in PATTERNS}) == len(PATTERNS)


@pytest.mark.parametrize(
    ("pattern", "wrong", "text"),
    [
        ("qwen35", "qwen2", MARKS),
        ("deepseek-v3", "llama-bpe", MARKS),
        ("deepseek-llm", "deepseek-coder", MARKS),
        ("kimi-k2", "gpt-4o", ""),
        ("gpt-4o", "tekken", CAMEL_CASE),
    ],
)
def test_a_wrong_pre_tokenizer_gives_other_ids(pattern, wrong, text):
    original = released.Released(pattern, "PreTrainedTokenizerFast", "<|im_end|>").write(write_small_llama(SIZE))
    expected = original.encode(TEXT + text).ids
    assert read_keys(convert("hf", OUT))["tokenizer.ggml.pre"] == pattern
    assert llama_cpp.token_ids(OUT, TEXT + text) == expected
    other = convert("hf", Path("wrong.gguf"), "--metadata", f"tokenizer.ggml.pre={wrong}")
    assert llama_cpp.token_ids(other, TEXT + text) != expected


def test_qwen3_5_saved_with_qwen2s_pattern():
    write_model("Qwen3.5")
    RELEASED["Qwen3"].write()
    expected = RELEASED["Qwen3.5"].tokenizer().encode(MARKS).ids
    assert llama_cpp.token_ids(convert("hf", OUT), MARKS) == expected
    assert comes_back(OUT)(MARKS).input_ids == expected


def test_gemma_4_keeps_its_merges_and_shows_its_markers():
    original = replace(RELEASED["Gemma 4"], before="").write(write_model("Gemma 4"))
    keys = read_keys(convert("hf", OUT))
    assert keys["tokenizer.ggml.model"] == "gemma4"
    assert keys["tokenizer.ggml.merges"] == [
        " ".join(pair) for pair in read_json("hf/tokenizer.json")["model"]["merges"]
    ]
    types = [keys["tokenizer.ggml.token_type"][original.token_to_id(text)] for text in ("<|channel>", "<|turn>")]
    assert types == [4, 3]
    # llama.cpp adds the BOS even for an instruction-tuned model, whose tokenizer leaves it to the chat template.
    assert llama_cpp.token_ids(OUT, LONG_TEXT) == [original.token_to_id("<bos>"), *original.encode(LONG_TEXT).ids]
    assert comes_back(OUT)(LONG_TEXT).input_ids == original.encode(LONG_TEXT).ids


def test_llama_cpp_strips_phi_3s_spaces_by_the_name():
    original = RELEASED["Phi-3"].write(write_model("Phi-3", Path("tuned")))
    text = "<|user|>\nHi<|end|>\n<|assistant|>\n"
    assert read_keys(convert("tuned", OUT))["general.name"].endswith("tuned (Phi-3)")
    assert llama_cpp.token_ids(OUT, text) == original.encode(text).ids
    renamed = convert(OUT, Path("renamed.gguf"), "--metadata", "general.name=mine", "--allow-inexact")
    assert llama_cpp.token_ids(renamed, text) != original.encode(text).ids


def test_another_tokenizer_under_phi_3s_name_loads():
    original = RELEASED["Phi-4-mini"].write(write_model("Phi-4-mini", Path("my-Phi3-phi-3")))
    assert llama_cpp.token_ids(convert("my-Phi3-phi-3", OUT), TEXT) == original.encode(TEXT).ids


@pytest.mark.parametrize(("name", "upstream"), [("GLM-4", "glm4"), ("SmolLM3", "smaug-bpe")])
def test_tokens_that_only_ignore_merges_gives(name, upstream):
    RELEASED[name].write(write_model(name))
    model = read_json("hf/tokenizer.json")["model"]
    edit_json("hf/tokenizer.json", model=model | {"merges": model["merges"][:100]})
    (expected,) = vocabularies.token_ids(Path("hf"), [TEXT])
    assert llama_cpp.token_ids(convert("hf", OUT), TEXT) == expected
    theirs = convert(OUT, Path("theirs.gguf"), *as_upstream(upstream))
    assert llama_cpp.token_ids(theirs, TEXT) != expected
    assert comes_back(theirs)(TEXT).input_ids == expected


def test_glms_two_first_tokens_are_left_to_the_prompt():
    original = replace(RELEASED["GLM-4"], before="[gMASK] <sop>").write(write_model("GLM-4"))
    assert run("convert", "hf", OUT, "--quiet").stderr == ""
    assert llama_cpp.token_ids(OUT, "[gMASK]<sop>" + TEXT) == original.encode(TEXT).ids
    assert comes_back(OUT)(TEXT).input_ids == original.encode(TEXT).ids
    edit_json("hf/tokenizer_config.json", chat_template=None)
    assert "start each prompt with [gMASK]<sop>" in run("convert", "hf", "base.gguf").stderr


def test_harmonys_end_of_a_message_cannot_end_an_answer():
    replace(RELEASED["gpt-oss"], stops="<|return|> <|call|> <|end|>").write(write_small_llama(SIZE))
    assert 'never ends an answer at "<|end|>"' in inexact_cause("hf", OUT)


@pytest.mark.parametrize("files", [["tokenizer.json"], ["vocab.json", "merges.txt"]])
def test_gpt2s_own_files(files):
    config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1, n_positions=8)
    transformers.GPT2LMHeadModel(config).save_pretrained("hf")
    for name in files:
        shutil.copy(hf_hub_download("openai-community/gpt2", name), "hf")
    text = LONG_TEXT + MARKS + "<|endoftext|>a"
    expected = AutoTokenizer.from_pretrained("hf")(text).input_ids
    assert llama_cpp.token_ids(convert("hf", OUT), text) == expected
    assert stops_in_llama_cpp(OUT) == {50256}
    assert comes_back(OUT)(text).input_ids == expected


@pytest.mark.parametrize(
    ("source", "name", "size"),
    [
        ("tekken_240911.json", "tekken.json", 131072),
        ("mistral_instruct_tokenizer_240323.model.v3", "tokenizer.model.v3", 32768),
        ("mistral_instruct_tokenizer_241114.model.v7", "tokenizer.model.v7", 32768),
    ],
)
def test_mistrals_own_files(source, name, size):
    original = MistralTokenizer.from_file(shutil.copy(MISTRAL_FILES / source, write_small_llama(size) / name))
    encode = original.instruct_tokenizer.tokenizer.encode
    chat = original.encode_chat_completion(ChatCompletionRequest(messages=MESSAGES)).tokens
    assert run("convert", "hf", OUT, "--quiet").stderr == ""
    assert llama_cpp.token_ids(OUT, LONG_TEXT) == encode(LONG_TEXT, True, False)
    with chat_server(OUT) as prompt_ids:
        assert prompt_ids(MESSAGES) == chat
    back = comes_back(OUT)
    assert back(LONG_TEXT + MARKS).input_ids == encode(LONG_TEXT + MARKS, True, False)
    assert back.apply_chat_template(MESSAGES, add_generation_prompt=True).input_ids == chat


def test_a_tekken_file_that_lists_its_special_tokens():
    names = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "<pad>", "[THINK]"]
    names += ["[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]"]
    names += ["[TOOL_CONTENT]", "[ARGS]", "[CALL_ID]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]"]
    contents = vocabularies.tekken_file(vocabularies.ranks_of(released.trained()), 800, 30, "v11")
    special = [{"rank": rank, "token_str": text, "is_control": True} for rank, text in enumerate(names)]
    edit_json(write_small_llama(SIZE) / "tekken.json", **contents, special_tokens=special)
    original = MistralTokenizer.from_file("hf/tekken.json")
    tokenizer = original.instruct_tokenizer.tokenizer
    assert read_keys(convert("hf", OUT))["tokenizer.ggml.tokens"][:30] == [tokenizer.id_to_piece(i) for i in range(30)]
    assert llama_cpp.token_ids(OUT, LONG_TEXT + "[THINK]") == [*tokenizer.encode(LONG_TEXT, True, False), 8]
    chat = original.encode_chat_completion(ChatCompletionRequest(messages=MESSAGES)).tokens
    assert comes_back(OUT).apply_chat_template(MESSAGES).input_ids == chat


def encoding_of(ranks, pattern, special):
    numbered = {text: len(ranks) + offset for text, offset in special.items()}
    ranked = {token: rank for rank, token in enumerate(ranks)}
    return tiktoken.Encoding("test", pat_str=pattern, mergeable_ranks=ranked, special_tokens=numbered)


@pytest.fixture(scope="module")
def real_ranks():
    """SmolLM2's vocabulary as ranks. Like Llama 3's, it has tokens that no merges lead to."""
    path = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    ranks = [token for token in vocabularies.ranks_of(Path(path).read_text()) if not re.fullmatch(b"<.+>", token)]
    return [*ranks[:8000], b" HTTPServer", "Привет".encode()]


LLAMA3 = {"begin_of_text": 0, "end_of_text": 1, "start_header_id": 6, "end_header_id": 7, "eom_id": 8, "eot_id": 9}
LLAMA3 |= {"python_tag": 10, "reserved_special_token_245": 255}
LLAMA4 = {"begin_of_text": 0, "end_of_text": 1, "header_start": 5, "header_end": 6, "eom": 7, "eot": 8}
LLAMA4 |= {"image_start": 80, "patch": 92, "reasoning_thinking_end": 1143, "reserved_special_token_903": 2047}


@pytest.mark.parametrize(("names", "pattern"), [(LLAMA3, "llama-bpe"), (LLAMA4, "gpt-4o")])
def test_metas_own_file(real_ranks, names, pattern):
    ranks = real_ranks if names is LLAMA3 else real_ranks[:-2]
    size = len(ranks) + max(names.values()) + 1
    folder = write_small_llama(size) if names is LLAMA3 else write_model("Llama 4", vocab_size=size)
    (folder / "tokenizer.model").write_text(vocabularies.tiktoken_file(ranks))
    special = [f"<|{name}|>" for name in names]
    original = encoding_of(ranks, vocabularies.pattern_of(pattern), dict(zip(special, names.values(), strict=True)))
    bos, eos, start, end, end_of_message, end_of_turn, *_ = special
    text = LONG_TEXT + " ".join(special)
    expected = original.encode(bos + text, allowed_special="all")
    assert run("convert", "hf", OUT, "--quiet").stderr == ""
    assert llama_cpp.token_ids(OUT, text) == expected
    assert stops_in_llama_cpp(OUT) == set(map(original.encode_single_token, [eos, end_of_message, end_of_turn]))
    assert comes_back(OUT)(text).input_ids == expected
    chat = "".join(f"{start}{role}{end}\n\n{content}{end_of_turn}" for role, content in CHAT)
    with chat_server(OUT) as prompt_ids:
        assert prompt_ids(MESSAGES) == original.encode(f"{bos}{chat}{start}assistant{end}\n\n", allowed_special="all")


def test_kimis_own_file():
    ranks = vocabularies.ranks_of(released.trained())
    folder = write_model("DeepSeek V3", vocab_size=len(ranks) + 256)
    (folder / "tiktoken.model").write_text(vocabularies.tiktoken_file(ranks))
    names = {"[BOS]": 0, "[EOS]": 1, "<|im_end|>": 2, "<|im_user|>": 3, "[EOT]": 9, "<think>": 22, "[PAD]": 255}
    added = {len(ranks) + offset: {"content": text, "special": text != "<think>"} for text, offset in names.items()}
    code = {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]}
    settings = {"tokenizer_class": "TikTokenTokenizer", "auto_map": code, "bos_token": "[BOS]", "eos_token": "[EOS]"}
    edit_json("hf/tokenizer_config.json", **settings, added_tokens_decoder=added, chat_template="{{ messages }}")
    edit_json("hf/generation_config.json", eos_token_id=len(ranks) + 2)
    names[f"<|reserved_token_{len(ranks) + 4}|>"] = 4
    original = encoding_of(ranks, released.KIMI_PATTERN, names)
    text = TEXT + " ".join(names)
    assert run("convert", "hf", OUT, "--quiet").stderr == ""
    assert llama_cpp.token_ids(OUT, text) == original.encode(text, allowed_special="all")
    assert len(ranks) + 2 in stops_in_llama_cpp(OUT)

    text += CAMEL_CASE + MARKS
    bare = Path("bare.gguf")  # llama.cpp loads Kimi's GGUFs without merges too.
    bare.write_bytes(OUT.read_bytes().replace(b"tokenizer.ggml.merges", b"tokenizer.ggml.unused"))
    for path, options in (OUT, ()), (OUT, as_upstream("kimi-k2")), (bare, as_upstream("kimi-k2")):
        assert comes_back(path, *options)(text).input_ids == original.encode(text, allowed_special="all")
    bare = Path("bare.gguf")  # llama.cpp loads Kimi's GGUFs without merges too.
    bare.write_bytes(OUT.read_bytes().replace(b"tokenizer.ggml.merges", b"tokenizer.ggml.unused"))
    for path, options in (OUT, ()), (OUT, as_upstream("kimi-k2")), (bare, as_upstream("kimi-k2")):
        assert comes_back(path, *options)(text).input_ids == original.encode(text, allowed_special="all")
