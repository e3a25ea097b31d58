"""Computes a calibration's moments the plain way, in one backward pass, and reads them back from the file."""

import numpy as np
import torch
from transformers.pytorch_utils import Conv1D


def labels_of(logits, uniforms):
    return torch.searchsorted(logits.double().softmax(-1).cumsum(-1), uniforms[..., None].double())[..., 0]


def plain_pass(model, tokens, uniforms):
    """Returns each linear module's weight, inputs and output's gradients, and the embedding's gradients."""
    seen, lookups = [], []

    def note(module, args, output):
        weight = module.weight.T if isinstance(module, Conv1D) else module.weight
        if isinstance(output, torch.Tensor):
            inputs = args[0].detach().flatten(0, -2).clone()
            output.register_hook(lambda gradients: seen.append((weight.detach(), inputs, gradients.flatten(0, -2))))

    def note_lookup(module, _, output):
        scale = float(getattr(module, "embed_scale", 1))
        output.register_hook(lambda gradients: lookups.append(gradients.flatten(0, -2) * scale))

    for module in model.modules():
        if isinstance(module, torch.nn.Linear | Conv1D):
            module.register_forward_hook(note)
    model.get_input_embeddings().register_forward_hook(note_lookup)
    logits = model(input_ids=tokens, use_cache=False).logits
    labels = labels_of(logits.detach(), uniforms)
    torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum").backward()
    return seen, lookups[0]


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


def _upper(feedback, size, block):
    upper, blocks = np.eye(size), iter(feedback)
    for column in range(0, size, block):
        for row in range(0, column, block):
            upper[row : row + block, column : column + block] = next(blocks)
    return upper


def stored_input_moments(tensors, weight, matrix=0):
    """Returns U D U^T for a weight of one span, in the order of the weight's own columns."""
    strips = tensors[f"{weight}.in_order"][matrix]
    size, feedback = 32 * len(strips), tensors.get(f"{weight}.in_feedback")
    upper = _upper([] if feedback is None else feedback[matrix].astype("f8"), size, 32)
    diagonal = torch.block_diag(*torch.tensor(tensors[f"{weight}.in_moments"][matrix])).numpy()
    back = (32 * strips[:, None] + np.arange(32)).ravel().argsort()
    return (upper @ diagonal @ upper.T)[back][:, back]


def assert_proportional_off_diagonal(stored, expected):
    """Damping changes the diagonal, and shrinks the whole a little."""
    ours, theirs = (moments - np.diag(np.diag(moments)) for moments in (stored, expected))
    scale = (ours * theirs).sum() / (theirs * theirs).sum()
    assert 0.6 < scale < 1.02
    assert np.linalg.norm(ours - scale * theirs) < 0.02 * np.linalg.norm(ours)
