"""Qwen's embedders and rerankers, against transformers and sentence-transformers."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers.sentence_transformer.modules import Normalize
from tokenizers import Tokenizer, processors

from judges import encoders, vocabularies
from judges.folders import edit_json, edit_weights, inexact_cause, read_json, weights_of
from judges.gguf_files import read_keys
from judges.programs import convert, error_of, run
from judges.refusals import inexact_cause_with
from judges.released_forms import store_as
from judges.rewritten_ggufs import arrays_of, rewritten
from judges.sentence_models import (
    TEXTS,
    TOLERANCE,
    ask_llama_server,
    assert_quantizes_as_llama_cpp,
    assert_there_and_back,
    difference,
    load_cross_encoder,
    use_old_names,
    write_base,
    write_embedder,
)
from judges.sentence_models import load as load_embedder
from judges.tiny_models import assert_runs_as, load

PAIRS = [("what is printed?", text) for text in TEXTS]
INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"
# This is the prompt of Qwen3-Reranker's model card.
PROMPT = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n<Instruct>: {}\n'
    "<Query>: {}\n<Document>: {}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
)
CONTENT = 'messages | selectattr("role", "eq", "{}") | map(attribute="content") | first'
PAIR_TEMPLATE = (
    f'{{%- set task = {CONTENT.format("system")} | default("{INSTRUCTION}") -%}}\n'
    f"{{%- set query = {CONTENT.format('query')} -%}}\n"
    + PROMPT.format("{{ task }}", "{{ query }}", f"{{{{ {CONTENT.format('document')} }}}}")
    + "\n"
)
OWN_TEMPLATE = """{# Isn't "plain". #}
  {% set q = (messages | selectattr('role', 'equalto', 'query') | first).content %}
{{ 'It\\'s {a}}\\n' }} Q: {{ q -}}  ;
D:  {{- (messages | selectattr('role', '==', 'document') | first).content }}
"""


def append_eos(folder, pair="$A $B {0}", token="<|begin|>"):
    """Qwen3-Embedding's tokenizer appends its padding token, which is not its eos_token."""
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    special = [(token, tokenizer.token_to_id(token))]
    appending = processors.TemplateProcessing(f"$A {token}", pair.format(token), special)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), appending])
    tokenizer.save(f"{folder}/tokenizer.json")
    return special[0][1]


@pytest.mark.parametrize(
    ("name", "pooling", "settings"),
    [("Qwen3", "lasttoken", {"head_dim": 32}), ("Qwen2", "lasttoken", {}), ("Qwen2", "mean", {"is_causal": False})],
)
def test_an_embedder_there_and_back(name, pooling, settings):
    append_eos(write_base(f"{name}Model", "qwen2", settings))
    write_embedder(pooling, Normalize())
    # The released folder has the chat model's class and template.
    use_old_names()
    Path("hf/sentence_bert_config.json").unlink()
    edit_json(architectures=[f"{name}ForCausalLM"])
    edit_json("hf/tokenizer_config.json", chat_template=vocabularies.TEMPLATE)
    Path("hf/README.md").write_text("# Qwen3-Embedding\n\n## Qwen3-Reranker")
    assert run("convert", "hf", "model.gguf", "--quiet").stderr == ""
    assert_there_and_back()
    assert read_keys(Path("model.gguf"))["tokenizer.ggml.add_eos_token"] is True
    assert read_json("back/config.json")["architectures"] == [f"{name}Model"]
    assert weights_of("back").keys() == weights_of().keys()
    # A fine-tune of that folder has version 6's files, and still does not apply the template.
    load_embedder("hf").save("tuned", create_model_card=False)
    assert difference(convert("tuned", Path("tuned.gguf")), load_embedder("tuned")) < TOLERANCE


def write_qwen3(task="CausalLM", folder=Path("hf"), template=vocabularies.TEMPLATE, **settings):
    """Saves a model whose tokenizer has "yes" and "no", and whose scores are far from 0 and 1."""
    write_base(f"Qwen3For{task}", "qwen2", {"head_dim": 32, "max_position_embeddings": 1024} | settings, folder)
    edit_weights({"model.norm.weight": weights_of(folder)["model.norm.weight"] / 2}, folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens([word for word in ("yes", "no") if tokenizer.token_to_id(word) is None])
    tokenizer.save(str(folder / "tokenizer.json"))
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    edit_json(folder / "config.json", pad_token_id=tokenizer.token_to_id("<|begin|>"))
    return folder


def chances_of_yes(folder, instruction=INSTRUCTION):
    """Scores the pairs as Qwen3-Reranker's model card does."""
    model, tokenizer = load(folder), transformers.AutoTokenizer.from_pretrained(folder)
    inputs = [tokenizer(PROMPT.format(instruction, *pair), return_tensors="pt") for pair in PAIRS]
    logits = torch.stack([model(**one).logits[0, -1, tokenizer.convert_tokens_to_ids(["yes", "no"])] for one in inputs])
    return logits.softmax(1)[:, 0].detach().numpy()


def predictions(folder):
    model = load_cross_encoder(folder)
    return model.predict(PAIRS, activation_fn=torch.nn.Sigmoid() if model.num_labels == 1 else torch.nn.Softmax(-1))


def assert_scores(path, expected):
    scores = encoders.scores(path, PAIRS)
    scores = scores[:, 0] if expected.ndim == 1 else scores
    print(f"llama.cpp differs by {np.abs(scores - expected).max():.1e}")
    assert np.ptp(expected, axis=0).max() > 0.002
    np.testing.assert_allclose(scores, expected, atol=2e-4)


def assert_ranks_and_comes_back(folder, expected):
    assert run("convert", folder, "model.gguf", "--quiet").stderr == ""
    assert_scores("model.gguf", expected)
    run("convert", "model.gguf", "back/")
    np.testing.assert_allclose(predictions("back"), expected, atol=1e-5)
    assert weights_of("back").keys() == weights_of(folder).keys()
    templates = [transformers.AutoTokenizer.from_pretrained(one).chat_template for one in (folder, "back")]
    assert templates[0] == templates[1]
    run("diff", folder, "model.gguf")
    run("diff", convert("back", Path("again.gguf")), "model.gguf")
    assert_scores("again.gguf", expected)


@pytest.mark.parametrize("is_tied", [True, False])
def test_the_reranker_as_first_released(is_tied):
    write_qwen3(tie_word_embeddings=is_tied)
    Path("hf/README.md").write_text("---\npipeline_tag: text-ranking\n---\n# Qwen3-Reranker-0.6B\n")
    expected = chances_of_yes("hf")
    assert_ranks_and_comes_back("hf", expected)
    keys = read_keys(Path("model.gguf"))
    assert (keys["qwen3.pooling_type"], keys["qwen3.classifier.output_labels"]) == (4, ["yes", "no"])
    assert_runs_as(load("back"), "model.gguf")
    assert "608" in error_of("convert", "model.gguf", "bad/", "--metadata", "general.tensorferry.false_token_id=608")
    # llama.cpp's converter records no ids, and drops a head that is not tied.
    run("convert", rewritten({}, {"output.weight": None}), "theirs/")
    task = "CausalLM" if is_tied else "SequenceClassification"
    assert read_json("theirs/config.json")["architectures"] == [f"Qwen3For{task}"]
    np.testing.assert_allclose(predictions("theirs").reshape(2, -1)[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("template", "options"),
    [
        (PAIR_TEMPLATE, {}),
        (PAIR_TEMPLATE, {"prompts": {"query": "Find the usage"}, "default_prompt_name": "query"}),
        (OWN_TEMPLATE, {"activation_fn": torch.nn.Identity()}),
        (None, {}),
    ],
    ids=["released", "prompt", "own", "none"],
)
def test_a_cross_encoder_with_logit_score(template, options):
    model = load_cross_encoder(write_qwen3(folder=Path("base"), template=template), **options)
    model.save("hf", create_model_card=False)
    if template is OWN_TEMPLATE:
        edit_json("hf/1_LogitScore/config.json", true_token_id=77, false_token_id=None)
    assert_ranks_and_comes_back("hf", predictions("hf"))
    np.testing.assert_allclose(
        load_cross_encoder("back").predict(PAIRS), load_cross_encoder("hf").predict(PAIRS), atol=1e-5
    )


def test_a_template_that_cannot_be_translated():
    load_cross_encoder(write_qwen3(folder=Path("base"), template=PAIR_TEMPLATE)).save("hf", create_model_card=False)
    Path("hf/chat_template.jinja").write_text("{% if true %}{% endif %}" + PAIR_TEMPLATE)
    assert "additional_chat_templates/rerank.jinja" in inexact_cause("hf", "model.gguf")
    Path("hf/additional_chat_templates").mkdir()
    Path("hf/additional_chat_templates/rerank.jinja").write_text(PROMPT.format(INSTRUCTION, "{query}", "{document}"))
    assert_scores(convert("hf", Path("model.gguf")), predictions("hf"))
    edit_json("hf/1_LogitScore/config.json", true_token_id=608)
    assert "608" in error_of("convert", "hf", "model.gguf")


def test_a_template_that_does_not_name_the_roles():
    """A CrossEncoder applies such a template, so Qwen3-Reranker's prompt would give other scores."""
    load_cross_encoder(write_qwen3(folder=Path("base"))).save("hf", create_model_card=False)
    assert "rerank.jinja" in inexact_cause("hf", "looping.gguf")
    edit_json(_name_or_path="Qwen/Qwen3-Reranker-0.6B")
    assert_scores(convert("hf", Path("model.gguf")), chances_of_yes("hf"))
    Path("hf/chat_template.jinja").write_text("Q: {{ messages[0].content }} D: {{ messages[1].content }}")
    assert "rerank.jinja" in inexact_cause("hf", "indexing.gguf")
    edit_json("hf/sentence_bert_config.json", processing_kwargs={"chat_template": {"chat_template": "absent"}})
    assert "rerank.jinja" in inexact_cause("hf", "lacking.gguf")


@pytest.mark.parametrize(("labels", "template"), [(1, None), (1, PAIR_TEMPLATE), (3, None)], ids=["1", "prompt", "3"])
def test_a_sequence_classifier(labels, template):
    write_qwen3("SequenceClassification", template=template, num_labels=labels)
    assert_ranks_and_comes_back("hf", predictions("hf"))
    assert read_json("back/config.json")["id2label"] == read_json("hf/config.json")["id2label"]
    if labels > 1:
        assert "problem_type" in inexact_cause_with({"problem_type": "multi_label_classification"})
        append_eos("hf", "$A {0} $B {0}")
        assert "pad_token_id" in inexact_cause("hf", "padded.gguf")


def test_only_a_rerankers_name_makes_a_reranker():
    def is_reranker(folder, card=""):
        Path(folder, "README.md").write_text(card)
        return "cls.output.weight" in arrays_of(convert(folder, Path("model.gguf")))

    write_qwen3()
    assert not is_reranker("hf", "# A chat model for Qwen3-Reranker's results\n\n## Qwen3-Reranker\n")
    # A checkpoint takes its name from the card's title.
    assert not is_reranker(shutil.copytree("hf", "checkpoint-500"), "# A chat model for Qwen3-Reranker's results\n")
    assert is_reranker("hf", "---\nbase_model: Qwen/Qwen3-Reranker-4B\n---\n# Mine\n")
    assert is_reranker(shutil.copytree("hf", "qwen3_reranker_8b"))


@pytest.mark.parametrize("task", ["CausalLM", "SequenceClassification"])
def test_a_reranker_quantizes_as_llama_cpp(task):
    write_qwen3(task, hidden_size=256, num_labels=1, tie_word_embeddings=True)
    edit_json(_name_or_path="Qwen/Qwen3-Reranker-0.6B")
    store_as()
    decoded = assert_quantizes_as_llama_cpp()
    # The rows of cls.output are rounded apart from those of the head.
    np.testing.assert_allclose(encoders.scores(decoded, PAIRS)[:, 0], predictions("decoded"), atol=0.05)
    run("convert", "plain.gguf", "back/")
    run("diff", "hf", "back")


def test_llama_server_reranks():
    expected = chances_of_yes(write_qwen3(folder=Path("Qwen3-Reranker-0.6B")))
    path = convert("Qwen3-Reranker-0.6B", Path("model.gguf"))
    results = ask_llama_server(path, "--reranking", "rerank", query=PAIRS[0][0], documents=TEXTS)["results"]
    scores = [one["relevance_score"] for one in sorted(results, key=lambda one: one["index"])]
    print(f"llama-server differs by {np.abs(scores - expected).max():.1e}")
    np.testing.assert_allclose(scores, expected, atol=2e-3)


def test_the_user_says_whether_a_model_is_a_reranker():
    expected = chances_of_yes(write_qwen3())
    assert_scores(convert("hf", Path("model.gguf"), "--metadata", "qwen3.pooling_type=4"), expected)
    run("diff", "hf", "model.gguf")
    named = shutil.copytree("hf", "Qwen3-Reranker")
    assert "cls.output.weight" not in arrays_of(convert(named, Path("chat.gguf"), "--metadata", "qwen3.pooling_type=0"))
