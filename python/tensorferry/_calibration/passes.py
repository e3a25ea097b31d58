"""The passes over a model that give its moments: forward through the layers, through the head, and back."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from tensorferry._calibration.checkpoint import Checkpoint
from tensorferry._calibration.layerwise import SplitModel, Sweep, require_finite
from tensorferry._calibration.loading import blaming_transformers, load_model
from tensorferry._calibration.moments import WeightMoments
from tensorferry._calibration.progress import OnProgress
from tensorferry._calibration.recorder import Recorder
from tensorferry._calibration.routes import find_layers, find_routes
from tensorferry._calibration.scratch import ScratchFile, TensorStore
from tensorferry._calibration.streaming import StreamedWeights
from tensorferry._errors import UnsupportedError

_MOST_LOGITS = 1 << 24  # The head runs on chunks of tokens that have about this many logits.
# These are the times for a weight in the head and in a layer's backward pass, in units of its time in the forward pass.
_HEAD_COST = 3
_BACKWARD_COST = 4


def loss_gradients(logits: Tensor, uniforms: Tensor) -> Tensor:
    """Returns the gradients of the cross-entropy for labels that `uniforms` draw from the logits' own softmax."""
    # The floor keeps the squares of the probabilities from being denormal, which is slow on many CPUs.
    weights = (logits - require_finite(logits.amax(1, keepdim=True), "the logits")).clamp_(min=-28).exp_()
    sums = weights.cumsum(1)
    labels = torch.searchsorted(sums, uniforms[:, None] * sums[:, -1:], right=True).clamp_(max=logits.shape[1] - 1)
    return weights.div_(sums[:, -1:]).scatter_add_(1, labels, torch.full_like(uniforms[:, None], -1))


class Runner:
    """A model that is ready to be calibrated. Making one refuses a model that cannot be."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        self._gguf, self._device = checkpoint.gguf, device
        self.model, missing = load_model(checkpoint)
        head = next(name for name, module in self.model.named_modules() if module is self.model.get_output_embeddings())
        if f"{head}.weight" in missing:
            raise UnsupportedError("the model has no head that predicts tokens, which calibration needs")
        self._routes = find_routes(self.model, checkpoint, device)
        prefix, layers = find_layers(self.model, self._routes)
        # A vision tower is never run, so its weights may be missing.
        if lacking := sorted(name for name in missing if name.startswith(prefix.rpartition(".")[0])):
            raise UnsupportedError(f"transformers does not find the model's weight {lacking[0]!r} in the folder")
        self.weights = StreamedWeights(self.model, layers, checkpoint, device)
        self._split = SplitModel(self.model, list(layers))
        self._vocabulary_size: int = len(self.model.get_input_embeddings().weight)
        self._chunk = max(128, _MOST_LOGITS // self._vocabulary_size)

    def check(self, length: int, scratch: ScratchFile) -> None:
        """Refuses a model that computes something else layer by layer than in one call."""
        tokens = torch.randint(self._vocabulary_size, (1, length), generator=torch.Generator().manual_seed(0))
        tokens = tokens.to(self._device)
        with blaming_transformers("run the model"):
            expected = self._split.ordinary_logits(tokens)[0]
            sweep = Sweep(self._split, [tokens], *(TensorStore(scratch, torch.float32, self._device) for _ in range(2)))
            sweep.embed(0)
            for layer in range(len(self._split.layers)):
                sweep.forward(layer, 0)
            logits = torch.cat([logits.detach() for _, _, logits in sweep.head(0, length)])
        if not (logits - require_finite(expected, "the logits")).norm() <= 1e-3 * expected.norm():
            raise UnsupportedError("the model gives other logits when its layers are run one by one")

    def moments(
        self,
        batches: Sequence[Tensor],
        seed: int,
        scratch: ScratchFile,
        stored_dtype: torch.dtype,
        on_progress: OnProgress,
    ) -> Iterator[tuple[str, WeightMoments]]:
        """Yields each weight's moments as soon as they are complete. Activations are kept in `stored_dtype`."""
        values, gradients = (TensorStore(scratch, dtype, self._device) for dtype in (stored_dtype, torch.float32))
        sweep = Sweep(self._split, [tokens.to(self._device) for tokens in batches], values, gradients)
        recorder = Recorder(self._routes, self.weights, self._gguf, self._device)
        generator = torch.Generator().manual_seed(seed)
        layers, layer_cost = range(len(self._split.layers)), self._layer_cost()
        head_cost = _HEAD_COST * self._vocabulary_size * self._gguf.setting("embedding_length")
        done, total = 0, len(batches) * (len(layers) * layer_cost * (1 + _BACKWARD_COST) + head_cost)

        def each_batch(phase: str, cost: int, step: Callable[..., None], *layer: int) -> None:
            nonlocal done
            with self.weights.keeping():
                for batch in range(len(batches)):
                    on_progress(phase, done, total)
                    step(*layer, batch)
                    done += cost

        def head(batch: int) -> None:
            uniforms = torch.rand(batches[batch].shape, generator=generator).to(self._device)
            for sequence, positions, logits in sweep.head(batch, self._chunk):
                torch.autograd.backward(logits, loss_gradients(logits.detach(), uniforms[sequence, positions]))

        each_batch("forward pass", 0, sweep.embed)
        for layer in layers:
            each_batch("forward pass", layer_cost, sweep.forward, layer)
        with recorder:
            each_batch("head", head_cost, head)
        for layer in reversed(layers):
            yield from recorder.take_moments(with_embeddings=False)
            with recorder:
                each_batch("backward pass", _BACKWARD_COST * layer_cost, sweep.backward, layer)
        with recorder:
            each_batch("backward pass", 0, sweep.unembed)
        yield from recorder.take_moments(with_embeddings=True)
        on_progress("backward pass", total, total)

    def _layer_cost(self) -> int:
        """Returns the number of weights that a token meets in an average layer."""
        used = self._gguf.setting("expert_used_count", 1)
        shapes = (shape for name, shape in self._gguf.shapes.items() if name.startswith("blk."))
        return sum(min(s.matrices, used) * s.rows * s.columns for s in shapes) // len(self._split.layers)
