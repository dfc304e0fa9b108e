"""What the compiled programs hold and save."""

import jax
import jax.numpy as jnp
import pytest

from jaxpool import PoolSpec, explain

X = jnp.ones((2, 16, 16, 8))


def gradient_program(spec, x=X):
    return jax.jit(jax.grad(lambda x: (spec(x) ** 2).sum())).lower(x)


def saved(function, x=X):
    return [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(jax.vjp(function, x)[1])]


def test_max_saves_one_byte_per_output(implementation):
    spec = PoolSpec("max", (3, 3), 2, "SAME", implementation=implementation)
    (winners, *others) = sorted(saved(spec), key=lambda array: array[0] == X.shape)
    assert winners == ((2, 8, 8, 8), jnp.uint8)
    # Which platform runs is not known yet, and a TPU finds the winners again from the input.
    assert others == [(X.shape, X.dtype)] * (implementation in (None, "xla"))


def test_a_compiled_gradient_drops_the_input_that_only_a_tpu_reads():
    def loss(x):
        return (PoolSpec("max", (2, 2), 2)(jnp.sin(x)) ** 2).sum()

    x = jax.ShapeDtypeStruct((8, 64, 64, 32), jnp.float32)
    program = jax.jit(jax.grad(loss)).lower(x).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4 * x.size


@pytest.mark.parametrize("mode", ["mean", "sum"])
def test_linear_modes_save_nothing(implementation, mode):
    assert (
        saved(
            PoolSpec(
                mode, (3, 3), 2, "SAME", count_include_pad=False, implementation=implementation
            )
        )
        == []
    )


@pytest.mark.parametrize("mode", ["max", "mean", "lp"])
@pytest.mark.parametrize("window", [3, 40])
@pytest.mark.parametrize("implementation", ["xla", "reference"])
def test_gradient_has_no_scatter(implementation, mode, window):
    program = gradient_program(
        PoolSpec(mode, (window, window), 1, "SAME", implementation=implementation)
    )
    assert "scatter" not in program.as_text()


def test_program_size_follows_the_logarithm_of_the_window():
    def lines(window):
        spec = PoolSpec("max", (window, window), 1, "SAME", implementation="xla")
        return gradient_program(spec).as_text().count("\n")

    assert lines(1024) < 2 * lines(32)


def test_large_average_holds_no_constant_of_the_images_size(implementation):
    spec = PoolSpec(
        "mean", (3, 3), 1, "SAME", count_include_pad=False, implementation=implementation
    )
    compiled = gradient_program(
        spec, jax.ShapeDtypeStruct((1, 2048, 2048, 1), jnp.float32)
    ).compile()
    assert not [
        line
        for line in compiled.as_text().splitlines()
        if " constant(" in line and "2048,2048" in line
    ]


@pytest.mark.parametrize("implementation", ["reference", "xla", "native"], indirect=True)
def test_explain_names_what_runs(implementation):
    spec = PoolSpec("max", (2, 2), implementation=implementation)
    assert explain(spec, X.shape, X.dtype).startswith(implementation)
    assert ("@jaxpool_windows" in gradient_program(spec).as_text()) == (implementation == "native")


@pytest.mark.parametrize("axes", [(1, 2), (2, 3), (1, 3)])
def test_default_is_native_in_any_layout_without_a_transpose(native, axes):
    program = gradient_program(PoolSpec("max", (2, 2), axes=axes)).as_text()
    assert program.count("@jaxpool_windows") == 2
    assert "stablehlo.transpose" not in program


def test_default_is_native_inside_shard_map(native):
    mesh, split = jax.make_mesh((2,), ("batch",), (jax.sharding.AxisType.Auto,)), jax.P("batch")
    mapped = jax.shard_map(PoolSpec("max", (2, 2)), mesh=mesh, in_specs=split, out_specs=split)
    assert gradient_program(mapped).as_text().count("@jaxpool_windows") == 2


def test_explain_says_why_not_native():
    assert "int32" in explain(PoolSpec("max", (2, 2)), X.shape, "int32").splitlines()[0]
    assert explain(PoolSpec("max", (2,) * 4), (3,) * 5, "float32").startswith(
        "xla: the native kernels pool up to 3"
    )


def test_a_tpu_gets_its_native_operations():
    spec = PoolSpec("max", (3, 3), 2, "SAME", implementation="xla:tpu")
    gradient = jax.jit(jax.grad(lambda x: spec(x).sum()))
    program = gradient.trace(X).lower(lowering_platforms=("tpu",)).as_text()
    assert program.count("stablehlo.select_and_scatter") == 1
    assert "stablehlo.slice" not in program


@pytest.mark.parametrize(
    ("platform", "words"),
    [
        ("cpu", "axis by axis"),
        ("GPU", "one fused kernel"),
        ("cuda", "fused"),
        ("tpu", "select-and"),
    ],
)
def test_explain_for_another_platform(platform, words):
    spec = PoolSpec("max", (2, 2), implementation="xla")
    assert words in explain(spec, X.shape, platform=platform).splitlines()[0]


def test_explain_refuses_what_the_platform_cannot_run():
    with pytest.raises(ValueError, match="run on CPUs, and this is for a TPU"):
        explain(PoolSpec("max", (2, 2), implementation="native"), X.shape, platform="tpu")
    with pytest.raises(ValueError, match=r"`platform` 'npu'.*cpu, gpu, tpu"):
        explain(PoolSpec("max", (2, 2)), X.shape, platform="npu")
