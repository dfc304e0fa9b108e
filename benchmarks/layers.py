"""The window shapes that are timed, named after the layers they come from."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Layer:
    name: str
    mode: str
    shape: tuple[int, ...]  # channels last
    window: int
    stride: int
    pad: int = 0
    dtype: str = "float32"
    channels_first: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape) - 2

    @property
    def label(self) -> str:
        sizes = "x".join(map(str, self.shape))
        return f"{self.name}: {self.mode} k{self.window} s{self.stride}, {sizes}"


STEM = Layer("ResNet stem", "max", (8, 112, 112, 64), 3, 2, 1)
VGG = Layer("VGG", "max", (16, 56, 56, 128), 2, 2)
DENSENET = Layer("DenseNet", "mean", (16, 56, 56, 128), 2, 2)
INCEPTION = Layer("Inception", "max", (16, 28, 28, 256), 3, 1, 1)
INCEPTION_MEAN = Layer("Inception v3", "mean", (8, 35, 35, 288), 3, 1, 1)
SPPF = Layer("YOLO SPPF", "max", (8, 20, 20, 512), 5, 1, 2)

LAYERS = [
    STEM,
    VGG,
    INCEPTION,
    INCEPTION_MEAN,
    SPPF,
    Layer("YOLO SPP", "max", (4, 20, 20, 512), 13, 1, 6),
    DENSENET,
    Layer("3-D U-Net", "max", (2, 32, 48, 48, 32), 2, 2),
    Layer("M5 audio", "max", (8, 4000, 128), 4, 4),
]


def _as(layer: Layer, name: str, **changes: object) -> Layer:
    return dataclasses.replace(layer, name=name, **changes)


# Other things that people run: dtypes, layouts, few channels, one sample, tiny inputs.
KINDS = [
    _as(STEM, "bfloat16", dtype="bfloat16"),
    _as(STEM, "float16", dtype="float16"),
    _as(STEM, "float64", dtype="float64", shape=(4, 112, 112, 64)),
    _as(STEM, "int8", dtype="int8"),
    _as(STEM, "uint8", dtype="uint8"),
    _as(DENSENET, "int8", dtype="int8"),
    _as(INCEPTION_MEAN, "uint8", dtype="uint8"),
    _as(STEM, "Channels first", channels_first=True),
    _as(DENSENET, "Channels first", channels_first=True),
    _as(SPPF, "Channels first", channels_first=True),
    Layer("1 channel", "max", (16, 512, 512, 1), 2, 2),
    Layer("3 channels", "mean", (8, 384, 384, 3), 3, 2, 1),
    _as(STEM, "Batch 1", shape=(1, 224, 224, 64)),
    Layer("Tiny", "max", (1, 8, 8, 16), 2, 2),
    Layer("Large window", "max", (2, 64, 64, 32), 31, 1, 15),
]

# An accelerator needs larger batches to be well past its cache.
ON_ACCELERATORS = [
    _as(layer, f"{layer.name}, {dtype}", dtype=dtype, shape=(32 * layer.shape[0], *layer.shape[1:]))
    for dtype in ("float32", "bfloat16")
    for layer in LAYERS
]
