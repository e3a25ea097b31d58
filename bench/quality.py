"""The benchmark of quality: the KL divergence of tensorferry's quantizations beside that of llama-quantize's."""

import argparse
import json
import shlex
import statistics
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from divergence import CONTEXT, Judge
from judges.programs import PROGRAM, inspect
from measure import OURS, THREADS
from steps import STORE, Result, Step, digest, write_json
from subjects import MODELS, QUANTIZE, Subject, full_name, progress
from texts import TEXTS, text_file

PEER = "llama-quantize"
KINDS = {
    "types": "the same types, with a calibration",
    "fit": "the same size, with a calibration",
    "fit-imatrix": "the same size, with the peer's matrix",
    "fit-weights": "the same size, with no data for either tool",
}


@dataclass(frozen=True)
class Comparison:
    """One of KINDS, against llama-quantize's file of the type `mix`."""

    kind: str
    mix: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.mix}"


def comparisons(words: str) -> list[Comparison]:
    """Parses words such as "fit:Q4_K_M,Q3_K_M"."""
    pairs = [word.split(":") for word in words.split()]
    if any(pair[0] not in KINDS for pair in pairs):
        raise ValueError(words)
    return [Comparison(kind, mix.upper()) for kind, mixes in pairs for mix in mixes.split(",")]


BARS = dict.fromkeys(comparisons("types:Q4_0,Q4_K_M,Q3_K_M"), 0.7)
BARS |= dict.fromkeys(comparisons("fit:Q4_K_M,Q3_K_M"), 0.6)
MORE = comparisons(
    "types:IQ2_M,IQ3_XXS,Q5_K_M fit:IQ2_M,IQ3_XXS,Q5_K_M fit-imatrix:Q4_K_M,Q3_K_M fit-weights:Q4_K_M,Q3_K_M"
)


class Quantization:
    """A quantized file. Its size, types and digest are kept, and the file itself only until it has been judged."""

    def __init__(self, subject: Subject, name: str, inputs: list[object], write: Callable[[Path], Result]) -> None:
        self.label, self.write = f"{subject.name}: {name}", write
        self.step = Step(subject.store / "quantizations", name, subject.source_digest, inputs)
        self.file = self.step.folder / "model.gguf"
        self.facts = self.step.result(self.make)

    def make(self, _: Path) -> Result:
        progress(f"{self.label}, quantizing")
        cost = self.write(self.file)
        types = {tensor["name"]: tensor["encoding"] for tensor in inspect(self.file)["tensors"]}
        return cost | {"bytes": self.file.stat().st_size, "sha256": digest(self.file), "types": types}

    def restore(self) -> None:
        self.facts = self.step.result(self.make, self.file.name)

    def summary(self, judges: Mapping[str, Judge]) -> Result:
        divergences = {text: judge.divergence(self.file, self.facts["sha256"]) for text, judge in judges.items()}
        return {key: self.facts[key] for key in ("bytes", "sha256")} | {"divergence": divergences}


def theirs(subject: Subject, comparison: Comparison) -> Quantization:
    with_imatrix = comparison.kind != "fit-weights"
    inputs: list[object] = [digest(QUANTIZE), subject.imatrix[1]["sha256"] if with_imatrix else None]
    name = f"{PEER}-{comparison.mix}"
    return Quantization(subject, name, inputs, lambda file: subject.llama_quantize(file, comparison.mix, with_imatrix))


def ours(subject: Subject, comparison: Comparison, peer: Quantization) -> Quantization:
    """Quantizes to the peer's types or to its size, and checks that the file has them."""
    options = ["--quantize", comparison.mix] if comparison.kind == "types" else ["--fit", peer.facts["bytes"]]
    inputs: list[object] = [digest(PROGRAM), list(options)]
    if comparison.kind != "fit-weights":
        flag = "imatrix" if comparison.kind == "fit-imatrix" else "calibration"
        data, facts = subject.imatrix if flag == "imatrix" else subject.calibration
        options += [f"--{flag}", data]
        inputs.append(facts["sha256"])
    name = f"{OURS}-{comparison.kind}-{comparison.mix}"
    own = Quantization(subject, name, inputs, lambda file: subject.convert(file, *options))
    if comparison.kind == "types":
        different = own.facts["types"].items() ^ peer.facts["types"].items()
        assert not different, f"{own.label} and {PEER} differ in {sorted(different)[:6]}"
    else:
        assert own.facts["bytes"] <= peer.facts["bytes"], f"{own.label} is larger than {PEER}'s file"
    return own


def judge_all(files: Iterable[Quantization], judges: Mapping[str, Judge]) -> None:
    """Judges each file on each text, in as many processes as there are threads, and then deletes the files."""
    files = list(files)
    by_digest = {file.facts["sha256"]: file for file in files}
    pending = [(f, text) for key, f in by_digest.items() for text in judges if not judges[text].step(key).has()]
    for file, _ in pending:
        file.restore()

    def judge(file: Quantization, text: str) -> None:
        result = judges[text].divergence(file.file, file.facts["sha256"])
        progress(f"{file.label}, {text}: {result['mean']:.5f}")

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda task: judge(*task), pending))
    for file in files:
        file.file.unlink(missing_ok=True)


def compare(comparison: Comparison, own: Result, peer: Result) -> Result:
    """Sets two summaries side by side. A bar is met if the mean over the texts meets it and no text is worse."""
    means = [{text: figure["mean"] for text, figure in tool["divergence"].items()} for tool in (own, peer)]
    ratios = {text: means[0][text] / means[1][text] for text in means[0]}
    ratio = statistics.mean(means[0].values()) / statistics.mean(means[1].values())
    result = {"kind": comparison.kind, "mix": comparison.mix, OURS: own, PEER: peer, "ratios": ratios, "ratio": ratio}
    if bar := BARS.get(comparison):
        result |= {"bar": bar, "met": ratio <= bar and max(ratios.values()) <= 1}
    return result


def verdict(result: Result) -> str:
    if "bar" not in result:
        return ""
    on_each = " on every text" if max(result["ratios"].values()) <= result["bar"] else ""
    return f" (bar {result['bar']:g}: {'met' + on_each if result['met'] else 'MISSED'})"


def print_table(name: str, model: Result) -> None:
    """Prints Markdown. A cell has tensorferry's divergence, the peer's, and their ratio."""

    def cell(result: Result, text: str) -> str:
        figures = ("{mean:.4f} ± {standard_error:.4f}".format(**result[t]["divergence"][text]) for t in (OURS, PEER))
        return f"{' / '.join(figures)} = {result['ratios'][text]:.2f}"

    texts = [f"{text}, {tokens:,} tokens" for text, tokens in model["tokens"].items()]
    rows = [[f"{name}: {OURS} / {PEER}", "MB", *texts, "Ratio of the means"], ["---"] * (len(texts) + 3)]
    for result in model["comparisons"].values():
        sizes = " / ".join(f"{result[tool]['bytes'] / 1e6:.1f}" for tool in (OURS, PEER))
        cells = [cell(result, text) for text in model["tokens"]]
        title = f"{result['mix']}, {KINDS[result['kind']]}"
        rows.append([title, sizes, *cells, f"{result['ratio']:.2f}{verdict(result)}"])
    print("", *(f"| {' | '.join(row)} |" for row in rows), "", sep="\n", flush=True)


def results_file(options: argparse.Namespace) -> Path:
    return STORE / ("quality-own-kernels.json" if options.own_kernels else "quality.json")


def record(file: Path, name: str, model: Result) -> Result:
    """Adds a model's results to the file. Its earlier comparisons stay only if they had the same inputs."""
    models = json.loads(file.read_text()) if file.exists() else {}
    if name in models and models[name]["inputs"] == model["inputs"]:
        model["comparisons"] = models[name]["comparisons"] | model["comparisons"]
    write_json(file, models | {name: model})
    return model


def measure(subject: Subject, texts: Mapping[str, Path], options: argparse.Namespace) -> None:
    judges = {
        name: Judge(subject.store, subject.source, subject.source_digest, file, options.tokens, options.own_kernels)
        for name, file in texts.items()
    }
    progress(f"{subject.name}: the unquantized model's logits")
    with ThreadPoolExecutor(THREADS) as pool:
        tokens = {name: n * CONTEXT for name, n in zip(judges, pool.map(Judge.prepare, judges.values()), strict=True)}
    if options.stop_after == "reference":
        return

    subject.report_calibration(f"quality, {subject.name}")
    wanted = [*(options.compare or BARS), *(MORE if options.more else [])]
    peers = {comparison: theirs(subject, comparison) for comparison in wanted}
    if options.stop_after == "peer":
        judge_all(peers.values(), judges)
        return

    own = {comparison: ours(subject, comparison, peer) for comparison, peer in peers.items()}
    judge_all([*peers.values(), *own.values()], judges)
    model: Result = {"calibration": subject.calibration[1], "imatrix": subject.imatrix[1], "tokens": tokens}
    model["inputs"] = [digest(PROGRAM), subject.calibration[1]["sha256"], {t: j.inputs for t, j in judges.items()}]
    model["comparisons"] = {str(c): compare(c, own[c].summary(judges), peers[c].summary(judges)) for c in peers}
    print_table(subject.name, record(results_file(options), subject.name, model))


def quality(options: argparse.Namespace) -> None:
    """Compares the KL divergences of small real models on three texts, at the same types and at the same sizes."""
    texts = dict(options.text) or {name: text_file(name) for name in TEXTS}
    for model in options.model or MODELS:
        measure(Subject(model, options.calibrate_with), texts, options)
    if not options.stop_after:
        print(f"quality: the figures are in {results_file(options)}")


def named_text(argument: str) -> tuple[str, Path]:
    name, _, file = argument.partition("=")
    if not name or not Path(file).is_file():
        raise argparse.ArgumentTypeError(f"{argument} is not a name, =, and a file")
    return name, Path(file).resolve()


def token_count(argument: str) -> int:
    if int(argument) < CONTEXT:
        raise argparse.ArgumentTypeError(f"one chunk has {CONTEXT} tokens")
    return int(argument)


def add_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument_group("options of quality (the first two also of quantize-calibrated)").add_argument
    option("--model", action="append", type=full_name, help="a folder or a name on the hub, or gpt2, 135M or 360M")
    option("--calibrate-with", type=shlex.split, default=[], metavar="OPTIONS", help="for tensorferry-calibrate")
    option("--text", action="append", type=named_text, default=[], metavar="NAME=FILE", help="replaces the test texts")
    option("--tokens", type=token_count, default=2560, help="of each test text; by default, %(default)s")
    option(
        "--compare",
        action="extend",
        type=comparisons,
        metavar="KIND:MIX,...",
        help=f"replaces the comparisons that have bars; KIND is one of {', '.join(KINDS)}",
    )
    option("--more", action="store_true", help=f"adds {', '.join(map(str, MORE))}")
    option("--own-kernels", action="store_true", help="judges with ggml's kernels, which round inputs, instead of MKL")
    option("--stop-after", choices=["reference", "peer"], help="only prepares a later run")
