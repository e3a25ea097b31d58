"""Packages that coremltools makes, against the values that it decompresses."""

from pathlib import Path

import coremltools as ct
import coremltools.optimize.coreml as optimize
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types

import tensorferry as ferry
from judges.arrays import assert_identical, gaussian
from judges.programs import error_of

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")
OLD, NEW = ct.target.iOS16, ct.target.iOS18


def convert(build, shape, target, precision=ct.precision.FLOAT16, **options):
    program = mb.program(input_specs=[mb.TensorSpec(shape)], opset_version=target)(build)
    return ct.convert(
        program, minimum_deployment_target=target, compute_precision=precision, skip_model_load=True, **options
    )


def network(target, precision=ct.precision.FLOAT16):
    """A convolution, a matrix, and one whose rows split bytes."""

    def build(x):
        x = mb.conv(x=x, weight=gaussian(96, 32, 3, 3), bias=gaussian(96), name="conv")
        x = mb.linear(x=mb.reshape(x=x, shape=[1, 96]), weight=gaussian(64, 96), bias=gaussian(64), name="fc")
        return mb.linear(
            x=mb.slice_by_size(x=x, begin=[0, 0], size=[1, 9]), weight=gaussian(7, 9), bias=gaussian(7), name="odd"
        )

    return convert(build, (1, 32, 3, 3), target, precision)


def save(model, name="model.mlpackage"):
    model.save(name)
    return Path(name)


def weights_of(model):
    """The floating operands of its layers, in order."""
    program = model._mil_program
    return [
        np.asarray(operand.val)
        for operation in program.functions["main"].operations
        if operation.op_type in ("conv", "linear")
        for operand in (operation.weight, operation.bias)
    ]


def assert_decodes(model, encodings):
    path = save(model)
    plain = optimize.decompress_weights(ct.models.MLModel(str(path), skip_model_load=True))
    file = ferry.open(path)
    assert {tensor.encoding for tensor in file.values()} - {"f16", "f32"} == set(encodings.split())
    spec = model.get_spec().mlProgram.functions["main"]
    layers = [op for op in spec.block_specializations[spec.opset].operations if op.type in ("conv", "linear")]
    names = [op.inputs[parameter].arguments[0].name for op in layers for parameter in ("weight", "bias")]
    assert sorted(file) == sorted(names)
    expected = dict(zip(names, weights_of(plain), strict=True))
    assert_identical(ferry.load(path, dtype="f32"), {name: values.astype("f4") for name, values in expected.items()})
    for name, values in expected.items():
        part = (slice(3, 6), slice(1, None, 2))[: values.ndim]
        assert_identical({name: file[name][part].numpy(values.dtype)}, {name: values[part]})


def quantize(**options):
    return optimize.linear_quantize_weights, optimize.OpLinearQuantizerConfig(weight_threshold=60, **options)


def palettize(**options):
    return optimize.palettize_weights, optimize.OpPalettizerConfig(
        **{"mode": "uniform", "weight_threshold": 60, **options}
    )


def prune():
    return optimize.prune_weights, optimize.OpMagnitudePrunerConfig(target_sparsity=0.6, weight_threshold=60)


def vectors(**options):
    return palettize(mode="kmeans", nbits=2, cluster_dim=2, weight_threshold=3000, **options)


RECIPES = {
    "plain": (OLD, "", []),
    "affine": (OLD, "coreml_affine", [quantize(mode="linear")]),
    "affine-unsigned": (OLD, "coreml_affine", [quantize(mode="linear_symmetric", dtype="uint8")]),
    **{f"old-palette-{n}": (OLD, "coreml_palette", [palettize(nbits=n)]) for n in (1, 2, 4, 6, 8)},
    "old-sparse": (OLD, "coreml_sparse", [prune()]),
    **{f"palette-{n}": (NEW, "coreml_palette", [palettize(nbits=n)]) for n in (1, 2, 3, 4, 6, 8)},
    "palette-grouped": (NEW, "coreml_palette", [palettize(nbits=3, granularity="per_grouped_channel", group_size=8)]),
    "palette-vectors": (NEW, "coreml_palette", [vectors()]),
    "palette-grouped-vectors": (NEW, "coreml_palette", [vectors(granularity="per_grouped_channel", group_size=16)]),
    "palette-scaled": (NEW, "coreml_palette", [palettize(nbits=4, enable_per_channel_scale=True)]),
    **{
        f"blocks-{dtype}-{mode}": (
            NEW,
            "coreml_blockwise",
            [quantize(mode=mode, dtype=dtype, granularity="per_block", block_size=16)],
        )
        for dtype in ("int4", "uint4", "int8")
        for mode in ("linear", "linear_symmetric")
    },
    "channels": (NEW, "coreml_blockwise", [quantize(mode="linear")]),
    "sparse": (NEW, "coreml_sparse", [prune()]),
    "sparse-quantized": (NEW, "coreml_sparse", [prune(), quantize(mode="linear")]),
    "sparse-palette": (NEW, "coreml_sparse", [prune(), palettize(nbits=4)]),
    "sparse-quantized-palette": (
        NEW,
        "coreml_sparse",
        [prune(), palettize(nbits=4), quantize(granularity="per_tensor")],
    ),
    "quantized-palette": (NEW, "coreml_palette", [palettize(nbits=4), quantize(granularity="per_tensor")]),
}


@pytest.mark.parametrize("precision", [ct.precision.FLOAT16, ct.precision.FLOAT32], ids=["fp16", "fp32"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_package_decodes_to_its_values(recipe, precision):
    target, encodings, steps = RECIPES[recipe]
    model = network(target, precision)
    for step, (compress, config) in enumerate(steps):
        model = compress(model, optimize.OptimizationConfig(global_config=config), joint_compression=step > 0)
    assert_decodes(model, encodings)


def of_type(values, name):
    return values.astype(types.nptype_from_builtin(types.string_to_builtin(name)))


def sparse_vectors():
    mask = gaussian(32, 96) > 0
    indexes = of_type(np.random.default_rng(0).integers(0, 4, mask.sum()), "uint2")
    mask, values = mb.constexpr_lut_to_sparse(
        indices_mask=of_type(mask, "uint1"),
        indices_nonzero_data=indexes,
        lut=gaussian(2, 1, 4, 2).astype("f2"),
        vector_axis=0,
    )
    return mb.constexpr_sparse_to_dense(nonzero_data=values, mask=mask, name="w")


def float_offsets():
    codes = (gaussian(64, 96) * 30).astype("i1")
    return mb.constexpr_blockwise_shift_scale(
        data=codes, scale=gaussian(64, 3).astype("f2"), offset=gaussian(3, 64).T.astype("f2"), name="w"
    )


def affine_along_the_last_axis():
    codes = (gaussian(64, 96) * 30).astype("i1")
    return mb.constexpr_affine_dequantize(
        quantized_data=codes, zero_point=gaussian(96), scale=np.float32(0.37), axis=-1, name="w"
    )


def cast():
    return mb.constexpr_cast(source_val=gaussian(64, 96).astype("f2"), output_dtype="fp32", name="w")


@pytest.mark.parametrize(
    ("make", "target"), [(sparse_vectors, NEW), (float_offsets, NEW), (affine_along_the_last_axis, OLD), (cast, OLD)]
)
def test_operations_that_no_optimizer_makes(make, target):
    expected = []

    def build(x):
        weight = make()
        expected.append(weight.op.materialized_val_inference())
        return mb.matmul(x=mb.cast(x=x, dtype=types.builtin_to_string(weight.dtype)), y=weight)

    path = save(convert(build, (1, 64), target, ct.precision.FLOAT32, pass_pipeline=ct.PassPipeline.EMPTY))
    assert_identical(ferry.load(path), {"w": expected[0].astype("f4")})


@pytest.mark.parametrize("target", [ct.target.iOS15, NEW])
def test_integers_bools_and_nested_blocks(target):
    ids, mask, inner = np.arange(-6, 6, dtype="i4"), gaussian(12) > 0, gaussian(12)

    def build(x):
        x = mb.add(x=mb.cast(x=x, dtype="int32"), y=mb.const(val=ids, name="ids"))
        x = mb.cast(x=mb.select(cond=mb.const(val=mask, name="mask"), a=x, b=mb.mul(x=x, y=x)), dtype="fp32")
        positive = mb.greater(x=mb.reduce_sum(x=x), y=0.0)
        return mb.cond(
            pred=positive,
            _true_fn=lambda: mb.add(x=x, y=mb.const(val=inner, name="inner")),
            _false_fn=lambda: mb.relu(x=x),
        )

    path = save(convert(build, (12,), target, ct.precision.FLOAT32, pass_pipeline=ct.PassPipeline.EMPTY))
    assert_identical(ferry.load(path), {"ids": ids, "mask": mask, "inner": inner})


def layer(weight, output):
    return convert(
        lambda x: mb.linear(x=x, weight=mb.const(val=weight, name="w"), name=output), (1, 16), NEW, ct.precision.FLOAT32
    )


def test_several_functions():
    first, second = gaussian(16, 16), gaussian(16, 16) + 1
    functions = ct.utils.MultiFunctionDescriptor()
    for name, weight in {"decode": first, "prefill": first, "adapter": second}.items():
        functions.add_function(str(save(layer(weight, "y"), f"{name}.mlpackage")), "main", name)
    functions.default_function_name = "prefill"
    ct.utils.save_multifunction(functions, "all.mlpackage")
    assert_identical(ferry.load("all.mlpackage", include=["w", "*.w"]), {"w": first, "adapter.w": second})


def test_a_pipeline():
    first, second = gaussian(16, 16), gaussian(16, 16) + 1
    stages = [layer(first, "y"), layer(second, "z")]
    path = save(ct.utils.make_pipeline(*stages))
    assert_identical(ferry.load(path, include="*.w"), {"model0.w": first, "model1.w": second})


def test_the_metadata_and_the_programs_own_path():
    model = network(OLD)
    model.author, model.user_defined_metadata["note"] = "é", "text"
    path = save(model)
    assert ferry.open(path).metadata.items() >= {"coreml.author": "é", "note": "text"}.items()
    assert_identical(ferry.load(path / "Data/com.apple.CoreML/model.mlmodel"), ferry.load(path))
    assert_identical(ferry.load(path / "Data/com.apple.CoreML"), ferry.load(path))
    assert "source" in error_of("convert", path, path / "Manifest.json", "--to", "npz")


@pytest.mark.filterwarnings("ignore::tensorferry.ConversionWarning")
def test_a_cut_program_is_an_error_and_a_damaged_one_never_crashes():
    model = network(NEW)
    for step, (compress, config) in enumerate([prune(), palettize(nbits=4)]):
        model = compress(model, optimize.OptimizationConfig(global_config=config), joint_compression=step > 0)
    program = save(model) / "Data/com.apple.CoreML/model.mlmodel"
    whole, refused = program.read_bytes(), 0
    for at in range(len(whole)):
        program.write_bytes(whole[:at])
        with pytest.raises(ferry.Error):
            ferry.open("model.mlpackage")
        program.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        try:
            ferry.load("model.mlpackage", threads=1)
        except ferry.Error:
            refused += 1
    assert refused > 100


def test_the_older_kind_is_refused_by_name():
    program = mb.program(input_specs=[mb.TensorSpec((1, 16))])(lambda y: mb.linear(x=y, weight=gaussian(4, 16)))
    model = ct.convert(program, convert_to="neuralnetwork", skip_model_load=True)
    for name in "old.mlmodel", "old.mlpackage":
        assert 'convert_to="mlprogram"' in error_of("inspect", save(model, name))
    file = ferry.open(save(ct.utils.make_pipeline(layer(gaussian(16, 16), "y"), model)))
    assert ("model0.w" in file, list(file.skipped)) == (True, ["model1.*"])
