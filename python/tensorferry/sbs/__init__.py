"""One module that replaces both of gemma.cpp's Python modules, `compression` and `configs`.

from tensorferry import sbs as compression, sbs as configs

writer = compression.SbsWriter("model.sbs")
writer.insert("w", values, configs.Type.kSFP, configs.TensorInfo(shape=[4, 256]))
writer.write(configs.ModelConfig("gemma2-2b-sfp-it"), "tokenizer.model")

To read values, or to convert a whole file, use `tensorferry.open` and `tensorferry.convert`.
"""

from tensorferry.sbs._configs import (
    ActivationType,
    LayerAttentionType,
    LayerConfig,
    Model,
    ModelConfig,
    PostNormType,
    PostQKType,
    PromptWrapping,
    QueryScaleType,
    ResidualType,
    TensorInfo,
    Type,
    VitConfig,
    config_from_model,
    is_paligemma,
    model_from_config,
    vit_config,
)
from tensorferry.sbs._reader import MatPtr, SbsReader, interleave_nuq
from tensorferry.sbs._writer import CompressorMode, SbsWriter

__all__ = [
    "ActivationType",
    "CompressorMode",
    "LayerAttentionType",
    "LayerConfig",
    "MatPtr",
    "Model",
    "ModelConfig",
    "PostNormType",
    "PostQKType",
    "PromptWrapping",
    "QueryScaleType",
    "ResidualType",
    "SbsReader",
    "SbsWriter",
    "TensorInfo",
    "Type",
    "VitConfig",
    "config_from_model",
    "interleave_nuq",
    "is_paligemma",
    "model_from_config",
    "vit_config",
]

for _name in __all__:
    globals()[_name].__module__ = __name__
