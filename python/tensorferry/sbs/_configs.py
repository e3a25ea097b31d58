"""gemma.cpp's descriptions of models and tensors. The names of both its 2024 and its 2025 Python API work."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any

from tensorferry import _core


class Type(IntEnum):
    kUnknown = 0
    kF32 = 1
    kBF16 = 2
    kSFP = 3
    kNUQ = 4
    kF64 = 5
    kU32 = 6
    kU64 = 7
    kI8 = 8


class Model(IntEnum):
    UNKNOWN = 0
    GEMMA_2B = 1
    GEMMA_7B = 2
    GEMMA2_9B = 3
    GEMMA2_27B = 4
    GRIFFIN_2B = 5
    GEMMA_TINY = 6
    GEMMA2_2B = 7
    PALIGEMMA_224 = 8
    PALIGEMMA_448 = 9
    PALIGEMMA2_3B_224 = 10
    PALIGEMMA2_3B_448 = 11
    PALIGEMMA2_10B_224 = 12
    PALIGEMMA2_10B_448 = 13
    GEMMA3_4B = 14
    GEMMA3_1B = 15
    GEMMA3_12B = 16
    GEMMA3_27B = 17
    GEMMA3_270M = 18


class PromptWrapping(IntEnum):
    GEMMA_IT = 0
    GEMMA_PT = 1
    GEMMA_VLM = 2
    PALIGEMMA = 3


class LayerAttentionType(IntEnum):
    kGemma = 0
    kVit = 1
    kGriffinRecurrentBlock = 2


class PostNormType(IntEnum):
    NoPostNorm = 0
    Scale = 1


class PostQKType(IntEnum):
    Rope = 0
    HalfRope = 1


class ActivationType(IntEnum):
    Gelu = 0


class ResidualType(IntEnum):
    Add = 0


class QueryScaleType(IntEnum):
    SqrtKeySize = 0
    SqrtModelDimDivNumHeads = 1


@dataclass(slots=True)
class TensorInfo:
    """Only `shape` and `cols_take_extra_dims` reach the file. The rest is for a script's own use."""

    name: str = ""
    source_names: list[str] = field(default_factory=list)
    preshape: list[int] = field(default_factory=list)
    axes: list[int] = field(default_factory=list)
    shape: list[int] = field(default_factory=list)
    concat_names: list[str] = field(default_factory=list)
    concat_axis: int = 0
    min_size: Type = Type.kI8
    scaled_softplus: bool = False
    cols_take_extra_dims: bool = False
    """Stores the shape [a, b, c] as `a` rows of b * c columns. By default it is a * b rows of `c` columns."""


@dataclass(slots=True)
class LayerConfig:
    model_dim: int = 0
    griffin_dim: int = 0
    ff_hidden_dim: int = 0
    heads: int = 0
    kv_heads: int = 0
    qkv_dim: int = 0
    conv1d_width: int = 0
    ff_biases: bool = False
    softmax_attn_output_biases: bool = False
    optimized_gating: bool = True
    post_norm: PostNormType = PostNormType.NoPostNorm
    type: LayerAttentionType = LayerAttentionType.kGemma
    activation: ActivationType = ActivationType.Gelu
    post_qk: PostQKType = PostQKType.Rope
    use_qk_norm: bool = False


@dataclass(slots=True)
class VitConfig:
    model_dim: int = 0
    seq_len: int = 0
    num_scales: int = 0
    patch_width: int = 14
    image_size: int = 224
    layer_configs: list[LayerConfig] = field(default_factory=list)
    pool_dim: int = 1


@dataclass(slots=True, kw_only=True)
class _ModelFields:
    model_family_version: int = 1
    display_name: str = ""
    model: Model = Model.UNKNOWN
    wrapping: PromptWrapping = PromptWrapping.GEMMA_PT
    weight: Type = Type.kUnknown
    num_layers: int = 0
    model_dim: int = 0
    vocab_size: int = 0
    max_seq_len: int = 0
    num_tensor_scales: int = 0
    att_cap: float = 0.0
    final_cap: float = 0.0
    absolute_pe: bool = False
    use_local_attention: bool = False
    query_scale: QueryScaleType = QueryScaleType.SqrtKeySize
    layer_configs: list[LayerConfig] = field(default_factory=list)
    attention_window_sizes: list[int] = field(default_factory=list)
    norm_num_groups: int = 1
    vit_config: VitConfig = field(default_factory=VitConfig)
    pool_dim: int = 1
    eos_id: int = 1
    secondary_eos_id: int = 1
    scale_base_names: list[str] = field(default_factory=list)
    use_global_timescale: bool = False


def _alias(name: str) -> Any:
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


class ModelConfig(_ModelFields):
    """`ModelConfig()` is the config of no known model. `ModelConfig(model, weight, wrapping)` and
    `ModelConfig("gemma2-2b-sfp-it")` give gemma.cpp's built-in configs. Any field may be given as a keyword too.
    """

    __slots__ = ()
    model_name = _alias("display_name")
    seq_len = _alias("max_seq_len")
    scale_names = _alias("scale_base_names")

    def __init__(self, *built_in: Model | Type | PromptWrapping | str, **values: Any) -> None:
        super().__init__()
        if built_in and len(built_in) != (1 if isinstance(built_in[0], str) else 3):
            raise TypeError("ModelConfig takes nothing, a specifier, or a Model, a Type and a PromptWrapping")
        if built_in:
            model, weight, wrapping = _parse(built_in[0]) if isinstance(built_in[0], str) else built_in
            if model != Model.UNKNOWN:
                _fill(self, _core.sbs_config(int(model), False), "sbs.")
            self.weight, self.wrapping = Type(int(weight)), PromptWrapping(int(wrapping))
        for name, value in values.items():
            setattr(self, name, value)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> ModelConfig:
        """Reads the config from the metadata of an opened SBS file."""
        config = cls()
        _fill(config, metadata, "sbs.")
        return config

    def to_metadata(self) -> dict[str, Any]:
        """Returns the config as keys for the `metadata` of `tensorferry.save` and `tensorferry.convert`."""
        return _flatten(self, "sbs.")

    def add_layer_config(self, layer_config: LayerConfig) -> None:
        self.layer_configs.append(copy.copy(layer_config))

    def test_equal(self, other: ModelConfig, *_: bool) -> bool:
        """Whether the two describe one architecture, whatever their names and special tokens."""
        return _architecture(self) == _architecture(other)

    def specifier(self) -> str:
        """Returns gemma.cpp's name for the model, weight type and wrapping, such as "gemma2-2b-sfp-it"."""
        if self.model not in _PREFIXES or self.weight == Type.kUnknown:
            raise ValueError("only a config with a weight type, of a model that gemma.cpp runs, has a specifier")
        wrapping = f"-{_WRAPPINGS[self.wrapping]}" if self.wrapping <= PromptWrapping.GEMMA_PT else ""
        return f"{_PREFIXES[self.model]}-{Type(self.weight).name[1:].lower()}{wrapping}"


def config_from_model(model: Model) -> ModelConfig:
    """Returns a model's built-in config, as `config_from_model` in gemma.cpp's older Python API gave it."""
    return ModelConfig.from_metadata(_core.sbs_config(int(model), True))


def model_from_config(config: ModelConfig) -> Model:
    """Returns the built-in model that has the config's architecture, or UNKNOWN."""
    return next((model for model in Model if model and config.test_equal(config_from_model(model))), Model.UNKNOWN)


def vit_config(config: ModelConfig) -> ModelConfig:
    """Returns the config of the vision encoder, as a model of its own."""
    vit = copy.deepcopy(config.vit_config)
    return ModelConfig(
        model_dim=vit.model_dim,
        max_seq_len=vit.seq_len,
        layer_configs=vit.layer_configs,
        pool_dim=vit.pool_dim,
        wrapping=config.wrapping,
        scale_base_names=list(config.scale_base_names),
    )


def _architecture(config: ModelConfig) -> dict[str, Any]:
    labels = "display_name model wrapping weight num_layers num_tensor_scales eos_id secondary_eos_id scale_base_names"
    ignored = {*labels.split(), "pool_dim", "optimized_gating"}
    return {key: value for key, value in config.to_metadata().items() if key.rpartition(".")[2] not in ignored}


def is_paligemma(model: Model) -> bool:
    return Model.PALIGEMMA_224 <= model <= Model.PALIGEMMA2_10B_448


_PREFIXES = {Model.GEMMA2_9B: "9b", Model.GEMMA2_27B: "27b"} | {
    model: model.name.lower().replace("_", "-") for model in Model if model == 7 or model >= 10
}
_WRAPPINGS = ("it", "pt", "vlm", "pg")


def _parse(specifier: str) -> tuple[Model, Type, PromptWrapping]:
    weights = {weight.name[1:].lower(): weight for weight in Type if weight}
    for model, prefix in _PREFIXES.items():
        words = specifier.lower().removeprefix(f"{prefix}-").split("-")
        weight = [weights[word] for word in words if word in weights]
        wrapping = [PromptWrapping(_WRAPPINGS.index(word)) for word in words if word in _WRAPPINGS]
        if specifier.lower().startswith(f"{prefix}-") and len(weight) == 1 and len(wrapping) == len(words) - 1 <= 1:
            own = PromptWrapping(_core.sbs_config(model, False)["sbs.wrapping"])
            return model, weight[0], [*wrapping, PromptWrapping.GEMMA_IT if own == PromptWrapping.GEMMA_PT else own][0]
    raise ValueError(
        f"{specifier!r} is not a model, a weight type and perhaps a wrapping, as in 'gemma2-2b-sfp-it'; "
        f"the models are {', '.join(_PREFIXES.values())}"
    )


def _like(default: Any, value: Any) -> Any:
    """Converts a number to the enum of the field's default. A number from a later gemma.cpp stays a number."""
    return type(default)(value) if isinstance(default, IntEnum) and value in list(type(default)) else copy.copy(value)


def _fill(record: Any, metadata: Mapping[str, Any], prefix: str) -> None:
    for name in (item.name for item in fields(record)):
        if name == "vit_config":
            _fill(record.vit_config, metadata, f"{prefix}{name}.")
        elif name == "layer_configs":
            columns = {key: column for key, column in metadata.items() if key.startswith(f"{prefix}{name}.")}
            for row in zip(*columns.values(), strict=True):
                record.layer_configs.append(LayerConfig())
                _fill(record.layer_configs[-1], dict(zip(columns, row, strict=True)), f"{prefix}{name}.")
        elif prefix + name in metadata:
            setattr(record, name, _like(getattr(record, name), metadata[prefix + name]))


def _plain(default: Any, value: Any) -> Any:
    if isinstance(default, list):
        return [
            item if isinstance(item, str) else int(item)
            for item in (sorted(value) if isinstance(value, set) else value)
        ]
    return int(value) if isinstance(default, IntEnum) else type(default)(value)


def _flatten(record: Any, prefix: str) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    defaults = type(record)()
    for name in (item.name for item in fields(record)):
        value = getattr(record, name)
        if name == "vit_config":
            flat |= _flatten(value, f"{prefix}{name}.")
        elif name == "layer_configs":
            for layer in value:
                for key, item in _flatten(layer, f"{prefix}{name}.").items():
                    flat.setdefault(key, []).append(item)
        elif (plain := _plain(getattr(defaults, name), value)) != []:
            flat[prefix + name] = plain
    return flat
