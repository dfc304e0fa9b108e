"""What a job and a case are."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool.check.jobs.inputs import Names, noise

Shape = tuple[int, ...]
Function = Callable[..., Any]
# Values, indices (or None) and gradient. Where the expected gradient is NaN, any value is accepted.
Expected = tuple[Any, Any, Any]
# A number of channels that fills two of the widest SIMD vectors, of 16 floats each, and leaves a
# remainder.
WIDE = 35


@dataclasses.dataclass(frozen=True)
class Job:
    """One pooling of an array `x`. Its other arrays follow from the shape of `x`, by name.

    Attributes:
        call: jaxpool's way, as `call(x, **others, implementation=None)`.
        others: Makes the other arrays on the device, from a shape that may be symbolic.
        host: The oracle, as `host(x, cotangent, **others)` on NumPy arrays. It gives `Expected`.
        plain: The job in a few lines of JAX, as `plain(x, **others)`.
        peers: For each peer's name, `peer(its module, **others)` gives a function of `x`.
        yardsticks: Other jobs that are worth timing beside this one. They are called as `plain` is.
        functions: The device's functions that any way of doing the job needs, such as "log".
        has_winners: Whether each result is one element, whose index `return_indices` gives.
        takes_nan: Whether the oracle knows what a NaN in `x` does.
        is_step: Whether this is a training step, which holds its own backward pass.
        spec: The geometry of windows, for the nets and for peers that cannot ship.
    """

    call: Function
    others: Callable[[Shape], dict[str, Any]] = lambda shape: {}
    host: Any = None
    plain: Function | None = None
    peers: Mapping[str, Function] = dataclasses.field(default_factory=dict)
    yardsticks: Mapping[str, Function] = dataclasses.field(default_factory=dict)
    functions: Names = ()
    has_winners: bool = False
    takes_nan: bool = True
    is_step: bool = False
    spec: Any = None


@dataclasses.dataclass(frozen=True)
class Case:
    """A job at a size. A larger device multiplies the first axis, if the case `grows`.

    `rounding` is a relative error that float32 itself causes at this size, on any device.
    """

    name: str
    job: Job
    shape: Shape = (4, 8, 6, WIDE)
    dtype: str = "float32"
    grows: bool = True
    rounding: float = 0

    def scaled(self, scale: int) -> "Case":
        shape = (self.shape[0] * scale, *self.shape[1:])
        return dataclasses.replace(self, shape=shape) if self.grows else self

    @property
    def passes(self) -> tuple[str, ...]:
        if self.job.is_step:
            return ("step",)
        return ("forward",) if "int" in self.dtype else ("forward", "with backward")

    def arguments(self) -> tuple[Array, Array, dict[str, Any]]:
        """Returns `x`, a cotangent and the job's other arrays. Under `jit` they are made on the
        device.
        """
        x = 256 * noise(self.shape, 0) if "int" in self.dtype else 2 * noise(self.shape, 0) - 1
        x, others = x.astype(self.dtype), self.job.others(self.shape)
        y = jax.eval_shape(self.job.call, x, **others)
        return x, (2 * noise(y.shape, 1) - 1).astype(y.dtype), others


def as_pass(function: Function, name: str) -> Function:
    """A function of `Case.arguments` that gives the values and, with backward, the gradient."""

    def run(x: Array, cotangent: Array, others: dict[str, Any]) -> tuple[Array, ...]:
        if name != "with backward":
            return (function(x, **others),)
        forward = jax.vjp(lambda x: function(x, **others), x)
        # The barrier stands for the rest of a model: nothing fuses across it.
        (y, pull_back), cotangent = lax.optimization_barrier((forward, cotangent))
        return y, *pull_back(cotangent)

    return run


def by_differences(formula: Function, apart: Shape = (0, -1)) -> Callable[..., Expected]:
    """Makes an oracle from a smooth NumPy formula, with a gradient from central differences.

    The formula must treat each position along the axes `apart` by itself. All of those can then be
    perturbed at once.
    """
    front = tuple(range(len(apart)))

    def host(x: np.ndarray, cotangent: np.ndarray, **others: Any) -> Expected:
        gradient, size = np.zeros(x.shape), 1e-7
        slopes = np.moveaxis(gradient, apart, front)
        for place in np.ndindex(slopes.shape[len(apart) :]):
            step = np.zeros(x.shape)
            np.moveaxis(step, apart, front)[..., *place] = size
            rise = (formula(x + step, **others) - formula(x - step, **others)) * cotangent
            rise = np.moveaxis(rise, apart, front)
            slopes[..., *place] = rise.sum(tuple(range(len(apart), rise.ndim))) / (2 * size)
        return formula(x, **others), None, gradient

    return host


def behind_relu(job: Job) -> Job:
    """The job after a bias and a relu, which XLA can fuse into its own code but not into C++."""

    def fed(function: Function) -> Function:
        return lambda x, bias, **more: function(jax.nn.relu(x + bias.astype(x.dtype)), **more)

    def fed_peer(peer: Function) -> Function:
        def prepare(module: Any, bias: Any, **others: Any) -> Function:
            pool = peer(module, **others)
            if isinstance(bias, Array):
                return lambda x: fed(pool)(x, bias)
            return lambda x: pool((x + bias.to(x.dtype)).relu())

        return prepare

    # The bias is 0, so that adding it rounds nothing in any dtype. It is an argument, so that the
    # compiler cannot drop it.
    return Job(
        fed(job.call),
        lambda shape: {"bias": jnp.zeros(shape[-1]), **job.others(shape)},
        plain=job.plain and fed(job.plain),
        peers={name: fed_peer(peer) for name, peer in job.peers.items()},
        has_winners=job.has_winners,
    )
