"""Changes for `tiny_models.assert_matters`. Each undoes a transform or a key of a GGUF in place."""

import numpy as np


def setting(name, value):
    """Overwrites a key or a tensor with a number or an array."""

    def change(parts):
        parts[name][:] = value

    return change


def mapping(name, function):
    """Overwrites a tensor with the values that `function` makes of it, in their row-major order."""

    def change(parts):
        parts[name][:] = function(parts[name].copy()).reshape(parts[name].shape)

    return change


def adding(name, offset):
    return mapping(name, lambda values: values + offset)


def transposing(name):
    """Transposes a matrix, or each matrix of a stack."""
    return mapping(name, lambda values: values.swapaxes(-1, -2))


def unpaired(rows, head_dim):
    """Returns a query or key projection's rows, or its bias, in transformers' order."""
    return rows.reshape(-1, head_dim // 2, 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def unpairing(name, head_dim):
    return mapping(name, lambda rows: unpaired(rows, head_dim))


def without_exp(layer):
    """Puts A_log in the place of A."""
    return mapping(f"blk.{layer}.ssm_a", lambda values: np.log(-values))


def swapping_gate_and_up(layer, suffix="_exps.weight"):
    def change(parts):
        gate, up = parts[f"blk.{layer}.ffn_gate{suffix}"], parts[f"blk.{layer}.ffn_up{suffix}"]
        gate[:], up[:] = up.copy(), gate.copy()

    return change


def zero_router_biases(parts):
    for name, values in parts.items():
        if name.endswith("exp_probs_b.bias"):
            values[:] = 0
