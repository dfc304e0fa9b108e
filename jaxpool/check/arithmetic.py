"""How far off the device's own float32 functions are, and which of them each mode needs.

A TPU's `log` may be wrong in the fourth digit. A `logsumexp` cannot do better there, so the check
allows for it. A sum, a max or a product needs no such function, and is allowed nothing.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool.check.jobs.inputs import Names

_NEEDED = {
    "mean": ("divide",),
    "std": ("divide", "sqrt"),
    "lp": ("divide", "power"),
    "softmax": ("divide", "exp"),
    "logsumexp": ("divide", "exp", "log"),
}
# A function's error counts twice in a gradient: once in the forward pass, and once in the backward
# pass.
_USES = 2
# The most relative error that is allowed for one of the device's functions, such as `exp`. It is
# twice the worst that JAX's manual lists for any device, so a function that is further off is
# broken.
_MOST_ERROR = 1e-3


def needed_by(modes: str, given: Names = ()) -> Names:
    """Returns the device's functions that `modes` need. Several modes are written "max+std", and
    "scores" among the `given` arrays add those of a softmax.
    """
    every_mode = modes.split("+") + ["softmax"] * ("scores" in given)
    return tuple(sorted({name for mode in every_mode for name in _NEEDED.get(mode, ())}))


def errors() -> dict[str, float]:
    """Each function's largest relative error, on numbers of the sizes that the cases meet."""
    random = np.random.default_rng(0)
    positive, other = np.exp2(random.uniform(-8, 8, (2, 2**14))).astype(np.float32)
    exponents = random.uniform(-4, 4, positive.shape).astype(np.float32)
    arguments = {
        "divide": (positive, other),
        "sqrt": (positive,),
        "exp": (4 * exponents,),
        "log": (positive,),
        "power": (positive, exponents),
    }

    def error(name: str, *operands: np.ndarray) -> float:
        found = np.asarray(jax.jit(getattr(jnp, name))(*operands), float)
        exact = getattr(np, name)(*(operand.astype(float) for operand in operands))
        return float(np.abs(found / exact - 1).max())

    return {name: error(name, *operands) for name, operands in arguments.items()}


def allowance(names: Names) -> float:
    """The relative error that these functions may cause in a result on this device."""
    measured = errors() if names else {}
    return _USES * sum(min(_MOST_ERROR, measured[name]) for name in names)
