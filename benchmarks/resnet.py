"""ResNet-18 in Flax, with the weights of `timm/resnet18.a1_in1k` and a choice of pooling."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn


class ConvNorm(nn.Module):
    features: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        conv = nn.Conv(
            self.features,
            (self.size,) * 2,
            self.stride,
            self.size // 2,
            use_bias=False,
            name="conv",
        )
        return nn.BatchNorm(use_running_average=True, name="norm")(conv(x))


class ResNet18(nn.Module):
    """`pooling` is `jaxpool` or `flax.linen`. Modules are named after timm's convolutions."""

    pooling: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(ConvNorm(64, 7, 2, name="conv1")(x))
        x = self.pooling.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, block in np.ndindex(4, 2):
            name, features = f"layer{stage + 1}.{block}", 64 << stage
            stride = 2 if stage and not block else 1
            y = nn.relu(ConvNorm(features, 3, stride, name=f"{name}.conv1")(x))
            y = ConvNorm(features, 3, name=f"{name}.conv2")(y)
            if stride == 2:
                x = ConvNorm(features, 1, 2, name=f"{name}.downsample.0")(x)
            x = nn.relu(x + y)
        return nn.Dense(1000, name="fc")(self.pooling.avg_pool(x, x.shape[1:3])[:, 0, 0])


def pretrained() -> dict[str, Any]:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    params, stats = {"fc": {"kernel": weights["fc.weight"].T, "bias": weights["fc.bias"]}}, {}
    for key, kernel in weights.items():
        if kernel.ndim == 4:
            name = key.removesuffix(".weight")
            norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
            params[name] = {
                "conv": {"kernel": kernel.transpose(2, 3, 1, 0)},
                "norm": {"scale": weights[f"{norm}.weight"], "bias": weights[f"{norm}.bias"]},
            }
            stats[name] = {
                "norm": {moment: weights[f"{norm}.running_{moment}"] for moment in ("mean", "var")}
            }
    return jax.device_put({"params": params, "batch_stats": stats})


def photograph() -> jax.Array:
    """scikit-learn's `china.jpg`, cropped and normalised as ImageNet's pictures are."""
    from sklearn.datasets import load_sample_image

    square = load_sample_image("china.jpg")[:, :427] / 255
    image = jax.image.resize(square, (224, 224, 3), "linear")
    return ((image - jnp.array([0.485, 0.456, 0.406])) / jnp.array([0.229, 0.224, 0.225]))[None]
