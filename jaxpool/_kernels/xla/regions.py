"""`roi_align` with few samples on an accelerator: every sample of every box at once, in no loop."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._core import dtypes
from jaxpool._kernels import region_samples as sampling
from jaxpool._kernels.batches import over_batch
from jaxpool._kernels.problems import Kernel, Regions, Step
from jaxpool._kernels.region_samples import Samples

MAX_RATIO = 2  # beyond it, the samples would take too much memory


def _corners(problem: Regions, boxes: Array, images: Array) -> list[tuple[Array, Array]]:
    """Each corner's pixel numbers and weights, as `[boxes, bins, samples, bins, samples]`."""
    down, across, images = sampling.locate(problem, boxes, images)
    _, height, width = problem.maps

    def along(samples: Samples, size: int, others: tuple[int, int]) -> list[tuple[Array, Array]]:
        samples = Samples(*(field[..., None] for field in samples))
        found = sampling.taps(
            problem, samples, lax.iota(jnp.int32, problem.ratio)[None, None], size
        )
        return jax.tree.map(lambda a: jnp.expand_dims(a, others), found)

    first = jnp.expand_dims(images * height, (1, 2, 3, 4))
    return [
        ((first + y) * width + x, wy * wx / problem.ratio**2)
        for y, wy in along(down, height, (3, 4))
        for x, wx in along(across, width, (1, 2))
    ]


def _weighed(values: Array, weight: Array) -> Array:
    """A weight of 0 gives 0, even for a NaN."""
    return jnp.where(weight[..., None] != 0, values.astype(weight.dtype) * weight[..., None], 0)


class RegionsAtOnce:
    description = "a gather for each corner"

    def kernel(self, step: Step) -> Kernel:
        return over_batch(getattr(self, step))

    def total(self, problem: Regions, x: Array, boxes: Array, images: Array) -> Array:
        pixels = lax.collapse(x, 0, 3)
        terms = [
            _weighed(jnp.take(pixels, at, 0, mode="clip"), weight)
            for at, weight in _corners(problem, boxes, images)
        ]
        return jax.tree.reduce(jnp.add, terms).sum((2, 4)).astype(x.dtype)

    def spread(self, problem: Regions, cotangent: Array, boxes: Array, images: Array) -> Array:
        shape = problem.input_shape(cotangent.shape)
        pixels = lax.collapse(jnp.zeros(shape, dtypes.accumulator(problem.dtype)), 0, 3)
        for at, weight in _corners(problem, boxes, images):
            pixels = pixels.at[at].add(_weighed(cotangent[:, :, None, :, None], weight))
        return pixels.reshape(shape).astype(problem.dtype)
