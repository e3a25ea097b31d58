"""Computes a calibration's moments the plain way, in one backward pass, and reads them back from the file."""

import numpy as np
import torch


def labels_of(logits, uniforms):
    return torch.searchsorted(logits.double().softmax(-1).cumsum(-1), uniforms[..., None].double())[..., 0]


class _Products(torch.overrides.TorchFunctionMode):
    """Notes each product's matrix, its inputs and its output's gradients."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        output = func(*args, **(kwargs or {}))
        if func is torch.nn.functional.linear:
            self._note(args[1][None], args[0], output)
        elif func.__name__ in ("addmm", "matmul") and args[-1].ndim == 2:
            self._note(args[-1].T[None], args[-2], output)
        elif func is torch.bmm:
            self._note(args[1].mT, args[0], output)
        return output

    def _note(self, stack, inputs, output):
        def by_matrix(tensor):
            return tensor.detach().reshape(len(stack), -1, tensor.shape[-1]).clone()

        if output.requires_grad and output.numel():
            rows = by_matrix(inputs)
            output.register_hook(lambda grad: self.seen.extend(zip(stack.detach(), rows, by_matrix(grad), strict=True)))


def plain_pass(model, tokens, uniforms):
    """Returns each matrix with its inputs and its output's gradients, experts too, and the embedding's gradients."""
    lookups = []

    def note_lookup(module, _, output):
        scale = float(getattr(module, "embed_scale", 1))
        output.register_hook(lambda gradients: lookups.append(gradients.flatten(0, -2) * scale))

    model.set_experts_implementation("eager")
    model.get_input_embeddings().register_forward_hook(note_lookup)
    with _Products() as products:
        logits = model(input_ids=tokens, use_cache=False).logits
    labels = labels_of(logits.detach(), uniforms)
    torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum").backward()
    return products.seen, lookups[0]


def in_order_of(stored, seen):
    """Returns the inputs and gradients for a GGUF's matrix, whose rows and columns are found by their random values."""
    for weight, inputs, gradients in seen:
        if weight.shape[1] != stored.shape[1]:
            continue
        places = {row.tobytes(): index for index, row in enumerate(np.sort(weight.numpy(), 1))}
        rows = [places.get(row.tobytes()) for row in np.sort(stored, 1)]
        if None not in rows:
            columns = weight[rows[0]].numpy().argsort()[stored[0].argsort().argsort()]
            return inputs.double().numpy()[:, columns], gradients.double().numpy()[:, rows]
    return None


def unit_upper(blocks, size, block):
    """Returns one span's U, whose blocks above the diagonal it takes from the iterator `blocks`."""
    upper = np.eye(size)
    for column in range(0, size, block):
        for row in range(0, column, block):
            upper[row : row + block, column : column + block] = next(blocks)
    return upper


def stored_input_moments(tensors, weight, matrix=0):
    """Returns U D U^T in the order of the weight's own columns. It has zeros between the spans."""
    strips, span = tensors[f"{weight}.in_order"][matrix], tensors[f"{weight}.spans"][0]
    blocks = iter(tensors[f"{weight}.in_feedback"][matrix].astype("f8") if span > 1 else [])
    sizes = [32 * len(strips[first : first + span]) for first in range(0, len(strips), span)]
    upper = torch.block_diag(*(torch.tensor(unit_upper(blocks, size, 32)) for size in sizes)).numpy()
    diagonal = torch.block_diag(*torch.tensor(tensors[f"{weight}.in_moments"][matrix])).numpy()
    back = (32 * strips[:, None] + np.arange(32)).ravel().argsort()
    return (upper @ diagonal @ upper.T)[back][:, back]


def assert_proportional_off_diagonal(stored, expected):
    """Damping changes the diagonal, and shrinks the whole a little."""
    ours, theirs = (moments - np.diag(np.diag(moments)) for moments in (stored, expected))
    scale = (ours * theirs).sum() / (theirs * theirs).sum()
    assert 0.6 < scale < 1.02
    assert np.linalg.norm(ours - scale * theirs) < 0.02 * np.linalg.norm(ours)
