"""Makes a checkpoint's model and tokenizer in transformers. No code from the model's folder is ever run."""

import contextlib
import textwrap
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from tensorferry._calibration.checkpoint import Checkpoint
from tensorferry._calibration.deferred import Deferred
from tensorferry._errors import Error, UnsupportedError

_LEAST_VOCABULARY = 16
_LOCAL: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}


@contextlib.contextmanager
def quiet_transformers() -> Iterator[None]:
    logging: Any = transformers.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


@contextlib.contextmanager
def blaming_transformers(task: str) -> Iterator[None]:
    """Turns the many kinds of exceptions with which transformers gives up on a model into one."""
    try:
        yield
    except (Error, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        cause = textwrap.shorten(str(error), 300) or type(error).__name__
        raise UnsupportedError(f"transformers {transformers.__version__} cannot {task}: {cause!r}") from error


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    with blaming_transformers("load the model's tokenizer"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.folder, **_LOCAL)
    # For some families, transformers makes up a tokenizer of only special tokens if the folder has none.
    if len(tokenizer) - len(tokenizer.added_tokens_decoder) < _LEAST_VOCABULARY:
        raise UnsupportedError("the model's folder has no tokenizer, which calibration needs")
    return tokenizer


def _load_config(folder: str) -> Any:
    settings, _ = transformers.PreTrainedConfig.get_config_dict(folder, local_files_only=True)
    if settings.get("model_type") not in transformers.CONFIG_MAPPING:
        # Kimi K2, for one, has a model_type of its own but names a class that transformers has.
        for name in settings.get("architectures") or ():
            if hasattr(transformers, name):
                config_class = getattr(transformers, name).config_class
                return config_class.from_dict(settings | {"model_type": config_class.model_type})
    return transformers.AutoConfig.from_pretrained(folder, **_LOCAL)


def _model_class(config: Any) -> Any:
    wrappers, decoders = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    for classes in (wrappers, decoders) if config.get_text_config() is not config else (decoders,):
        if type(config) in classes:
            return classes[type(config)]
    raise UnsupportedError(f"transformers has no causal language model of the type {config.model_type!r}")


def load_model(checkpoint: Checkpoint) -> tuple[Any, set[str]]:
    """Returns the model, in f32 and with Deferred parameters, and the names of those that the checkpoint lacks."""
    stored = {name: Deferred.stored(name, tensor.shape, torch.float32) for name, tensor in checkpoint.tensors.items()}
    with blaming_transformers("load the model"):
        config = _load_config(checkpoint.folder)
        text_config = config.get_text_config()
        for part in (config, text_config):
            vars(part).pop("quantization_config", None)  # tensorferry decodes quantized layers as it reads them.
        # PyTorch's fused attention cannot cap the scores, and transformers then leaves the cap out.
        attention = "eager" if getattr(text_config, "attn_logit_softcapping", None) else None
        model, found = _model_class(config).from_pretrained(
            None,
            config=config,
            state_dict=stored,
            dtype=torch.float32,
            attn_implementation=attention,
            experts_implementation="eager",
            output_loading_info=True,
        )
    return model.eval().requires_grad_(False), set(found["missing_keys"])
