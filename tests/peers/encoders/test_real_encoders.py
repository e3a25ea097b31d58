"""Real embedders and a real reranker, as the hub serves them, against sentence-transformers."""

from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from sentence_transformers import CrossEncoder, SentenceTransformer

from judges import encoders
from judges.programs import convert, run

TEXTS = [
    "The quick brown fox doesn't jump; it's 12345.678 o'clock, and WE'LL wait.",
    "query: how much protein should a female eat",
    "def f(x):\n    return {'a': x[0] ** 2}  # 100%",
    "Où est le café? Die Straße ist naïve, señor.",
    "Привет, мир! 你好，世界。",  # noqa: RUF001
    "I love it 🙂",
    "a",
    "Plants turn sunlight, water and carbon dioxide into sugar. " * 8,
]
SEARCHES = {
    "what is the capital of france": [
        "Lyon is a large city in the east of France, famous for its food.",
        "Paris is the capital and largest city of France.",
        "France is a country in Western Europe. Its government sits in Paris, on the Seine.",
        "The giant panda is a bear that lives in China.",
    ],
    "how long to boil an egg": [
        "A hen lays about one egg a day, and the egg takes 21 days to hatch.",
        "To poach an egg, slide it into simmering water for about three minutes.",
        "The Nile is the longest river in Africa.",
        "For a soft yolk, boil the egg for six minutes. For a hard-boiled egg, leave it for ten.",
    ],
    "Who wrote Pride and Prejudice?": [
        "Pride and Prejudice is an 1813 novel by the English author Jane Austen.",
        "Most homeowners pay about $9,000 to replace a roof.",
        "The 2005 film of Pride and Prejudice was directed by Joe Wright.",
        "Charlotte Bronte wrote Jane Eyre under the pen name Currer Bell.",
    ],
    "In a relational database, why would adding an index make inserts slower even though it makes reads faster?": [
        "A B-tree index lets the database find rows without scanning the table.",
        "Each insert must also update every index on the table, so more indexes mean slower writes.",
        "Speed reading courses promise to double your pace.",
        "Bulk loads are faster if you drop the indexes first and rebuild them afterwards.",
    ],
}


def download(name):
    files = ["*.json", "*.txt", "*.model", "model.safetensors"]
    return snapshot_download(name, allow_patterns=files, ignore_patterns=["onnx/*", "openvino/*"])


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "intfloat/e5-small-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_an_embedder(name):
    folder = download(name)
    expected = SentenceTransformer(folder).encode(TEXTS)
    cosines = encoders.cosines(encoders.embeddings(convert(folder, Path("model.gguf")), TEXTS), expected)
    print(f"the least cosine is {cosines.min():.7f}")
    assert cosines.min() > 0.999
    run("convert", "model.gguf", "back/")
    assert np.abs(SentenceTransformer("back").encode(TEXTS) - expected).max() < 1e-6


def test_a_reranker():
    folder = download("cross-encoder/ms-marco-MiniLM-L6-v2")
    pairs = [(query, passage) for query, passages in SEARCHES.items() for passage in passages]
    expected = CrossEncoder(folder).predict(pairs)
    scores = encoders.scores(convert(folder, Path("model.gguf")), pairs)
    quantized = encoders.scores(convert(folder, Path("small.gguf"), "--quantize", "Q4_K_M"), pairs)
    assert np.abs(scores[:, 0] - expected).max() < 0.03
    assert np.abs(quantized[:, 0] - expected).mean() < 0.4
    print(scores.reshape(len(SEARCHES), -1), expected.reshape(len(SEARCHES), -1), sep="\n")
    assert np.array_equal(scores.reshape(len(SEARCHES), -1).argsort(), expected.reshape(len(SEARCHES), -1).argsort())
    run("convert", "model.gguf", "back/")
    assert np.abs(CrossEncoder("back").predict(pairs) - expected).max() < 1e-5
