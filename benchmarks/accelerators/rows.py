"""What is compiled: each row is a function of jaxpool's and its peer, with their arguments."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

import jaxpool
from benchmarks import layers
from benchmarks.accelerators import plain
from benchmarks.layers import Layer
from benchmarks.resnet import ResNet18
from benchmarks.unet import UNet

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    ours: Callable[..., object]
    peer: Callable[..., object]
    shape: Shape  # of the first argument, which has the dtype under test
    others: tuple[jax.ShapeDtypeStruct, ...] = ()
    winner_bytes: int = 0  # saved for each result
    window: int | None = None  # its side, in the rows of single layers
    is_step: bool = False  # a training step, which holds its own backward pass
    partition: jax.P | None = None  # over four devices, so on TPUs alone
    explicit: bool = False  # the kind of mesh
    tpu_backward_peer: Callable[..., object] | None = None
    quick: bool = False
    quick_on_gpu: bool = False  # it stands for a kernel that only GPUs run
    dtype: str | None = None  # the only one that it is compiled in
    has_backward: bool = True

    def is_quick(self, target: str) -> bool:
        return self.quick or (self.quick_on_gpu and target == "h100")


def _ints(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.int32)


def _pool_with(module: object, layer: Layer, windows: Shape = ()) -> Callable[[Array], Array]:
    windows = windows or (layer.window,) * layer.rank
    return partial(
        getattr(module, "max_pool" if layer.mode == "max" else "avg_pool"),
        window_shape=windows,
        strides=tuple(layer.stride if size > 1 else 1 for size in windows),
        padding=tuple((layer.pad,) * 2 if size > 1 else (0, 0) for size in windows),
    )


def _window_row(layer: Layer, **more: object) -> Row:
    def by_axis(x: Array) -> Array:
        return _pool_with(nn, layer, (layer.window, 1))(_pool_with(nn, layer, (1, layer.window))(x))

    return Row(
        layer.label, _pool_with(jaxpool, layer), _pool_with(nn, layer), layer.shape,
        winner_bytes=layer.mode == "max", window=layer.window,
        # For a TPU, Flax's own gradient of so large a window takes many minutes to compile.
        tpu_backward_peer=by_axis if layer.window > 8 and layer.rank == 2 else None,
        **more,
    )  # fmt: skip


def _batched(layer: Layer, factor: int = 16) -> Layer:
    return dataclasses.replace(layer, shape=(factor * layer.shape[0], *layer.shape[1:]))


def windows() -> Iterator[Row]:
    for layer in layers.LAYERS:
        yield _window_row(_batched(layer), quick=layer in (layers.STEM, layers.INCEPTION_MEAN))


def other_shapes() -> Iterator[Row]:
    yield _window_row(Layer("1 channel", "max", (64, 511, 509, 1), 3, 2))
    yield _window_row(Layer("Video", "max", (8, 16, 56, 56, 64), 3, 2, 1))
    yield _window_row(Layer("Patches", "max", (64, 224, 224, 32), 7, 7), quick_on_gpu=True)
    yield _window_row(Layer("Envelope", "max", (16, 32000, 8), 384, 2), quick_on_gpu=True)
    yield _window_row(Layer("Frames", "max", (64, 160_000, 1), 400, 400))
    yield _window_row(Layer("Smoothing", "mean", (32, 16000, 80), 101, 1, 50))
    yield _window_row(Layer("Coarsening", "mean", (16, 720, 1440, 3), 24, 24))


def sequences() -> Iterator[Row]:
    for mode in ("max", "mean", "sum"):
        saved = 4 * (mode == "max")
        for count, rows, width in ((4096, 262_144, 384), (100_000, 400_000, 16)):
            yield Row(
                f"ragged {mode}, {rows} x {width} into {count}",
                partial(jaxpool.ragged_pool, mode=mode), partial(plain.ragged, mode=mode),
                (rows, width), (_ints(count + 1),), saved,
            )  # fmt: skip
        yield Row(
            f"shuffled {mode}, 1000000 x 64 into 100000",
            partial(jaxpool.segment_pool, num_segments=100_000, mode=mode),
            partial(plain.segments, count=100_000, mode=mode),
            (1_000_000, 64), (_ints(1_000_000),), saved, quick=mode == "sum",
        )  # fmt: skip
    ours = partial(jaxpool.segment_pool, mode="sum")
    for name, count, is_sorted in (("sorted", 4096, True), ("shuffled", 16, False)):
        yield Row(
            f"{name} sum, 262144 x 128 into {count}",
            partial(ours, num_segments=count, indices_are_sorted=is_sorted),
            partial(plain.segments, count=count, mode="sum", is_sorted=is_sorted),
            (262_144, 128), (_ints(262_144),),
        )  # fmt: skip
    for mode in ("max", "mean"):
        yield Row(
            f"padded {mode}, 256x512x768",
            lambda x, n, mode=mode: jaxpool.sequence_pool(x, mode, lengths=n),
            partial(plain.padded, mode=mode),
            (256, 512, 768), (_ints(256),), 4 * (mode == "max"), quick=mode == "max",
        )  # fmt: skip


def family() -> Iterator[Row]:
    head = (256, 14, 14, 1024)
    for mode in ("max", "mean", "std"):
        ours, peer = (
            partial(jaxpool.global_pool, mode=mode),
            partial(getattr(jnp, mode), axis=(1, 2)),
        )
        yield Row(f"global {mode}, 256x14x14x1024", ours, peer, head, (), 2, quick=mode == "max")
    yield Row("GeM, 256x14x14x1024", jaxpool.gem_pool, plain.gem, head)
    learned = jax.ShapeDtypeStruct((), jnp.float32)
    yield Row("GeM with a traced p, 256x14x14x1024", jaxpool.gem_pool, plain.gem, head, (learned,))
    for mode, shape, bins in (
        ("mean", (32, 65, 65, 512), 6),
        ("mean", (512, 10, 10, 512), 7),
        ("max", (512, 13, 13, 256), 4),
        ("max", (256, 17, 17, 256), 6),
    ):
        pool = jaxpool.adaptive_max_pool if mode == "max" else jaxpool.adaptive_avg_pool
        yield Row(
            f"adaptive {mode}, {'x'.join(map(str, shape))} to {bins}x{bins}",
            partial(pool, output_shape=(bins, bins)), partial(plain.adaptive, bins=bins, mode=mode),
            shape, (), mode == "max",
        )  # fmt: skip
    yield Row(
        "L2 k3 s2, 64x56x56x128",
        partial(jaxpool.lp_pool, window_shape=(3, 3), strides=2),
        lambda x: jnp.sqrt(9 * nn.avg_pool(x * x, (3, 3), (2, 2))),
        (64, 56, 56, 128),
    )
    yield Row(
        "unpool to 32x112x112x64",
        partial(jaxpool.max_unpool, output_shape=(112, 112)), partial(plain.unpool, size=112),
        (32, 56, 56, 64), (_ints(32, 56, 56, 64),),
    )  # fmt: skip


def _step(model: nn.Module, x: Array, variables: dict) -> object:
    def loss(params: dict) -> Array:
        cast = jax.tree.map(lambda a: a.astype(x.dtype), {**variables, "params": params})
        return jnp.square(model.apply(cast, x).astype(jnp.float32)).mean()

    params = variables["params"]
    return jax.tree.map(lambda p, g: p - 1e-3 * g, params, jax.grad(loss)(params))


def models() -> Iterator[Row]:
    for name, model, shape in (
        ("ResNet-18", ResNet18, (128, 224, 224, 3)),
        ("3-D U-Net", UNet, (2, 64, 64, 64, 4)),
    ):
        variables = jax.eval_shape(model(nn).init, jax.random.key(0), jnp.zeros((1, *shape[1:])))
        ours, peer = (partial(_step, model(pooling)) for pooling in (jaxpool, nn))
        label = f"{name} step, {'x'.join(map(str, shape))}"
        yield Row(label, ours, peer, shape, (variables,), is_step=True)


def sharded() -> Iterator[Row]:
    layer, depth = Layer("Volume", "max", (1, 256, 256, 256, 32), 3, 2, 1), jax.P(None, "x")
    spec = jaxpool.PoolSpec("max", (3, 3, 3), 2, 1)
    volume = _window_row(layer, partition=depth)
    ours = partial(jaxpool.sharded_pool, spec=spec, partition=depth)
    yield dataclasses.replace(volume, name=f"{volume.name}, split in depth", ours=ours, window=None)
    for kind in ("explicit", "automatic"):
        stem = _window_row(
            _batched(layers.STEM, 64), partition=jax.P("x"), explicit=kind == "explicit"
        )
        yield dataclasses.replace(stem, name=f"{stem.name}, {kind} batch axis", window=None)
