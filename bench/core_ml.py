"""The benchmark of Core ML's compressed weights, against coremltools."""

import contextlib
import io
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import tensorferry as ferry
from measure import OURS, THREADS, race, report


def coreml(folder: Path) -> None:
    """Loads eight matrices of 2048 x 2048 with 4-bit palettes from a package, as f16 arrays."""
    path = str(folder / "model.mlpackage")
    with contextlib.redirect_stderr(io.StringIO()):  # Hides coremltools' progress bars.
        ct, optimize = import_module("coremltools"), import_module("coremltools.optimize.coreml")
        builder, random = import_module("coremltools.converters.mil").Builder, np.random.default_rng(0)

        def layers(x: Any) -> Any:
            for _ in range(8):
                x = builder.linear(x=x, weight=random.standard_normal((2048, 2048), np.float32))
            return x

        def theirs() -> Any:
            model = optimize.decompress_weights(ct.models.MLModel(path, skip_model_load=True))
            return optimize.get_weights_metadata(model, weight_threshold=4096)

        def ours() -> Any:
            return ferry.load(path, dtype="f16", include="*palettized", threads=THREADS)

        program = builder.program(input_specs=[builder.TensorSpec((1, 2048))])(layers)
        model = ct.convert(program, minimum_deployment_target=ct.target.iOS18, skip_model_load=True)
        palettes = optimize.OptimizationConfig(global_config=optimize.OpPalettizerConfig(mode="uniform", nbits=4))
        optimize.palettize_weights(model, palettes).save(path)
        seconds = race({OURS: ours, "coremltools": theirs}, runs=3)
        assert [array.tobytes() for array in ours().values()] == [weight.val.tobytes() for weight in theirs().values()]
    report("coreml", seconds)
