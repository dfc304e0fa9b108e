"""The dtype rules: what accumulates in what, what comes out, and what an empty group holds."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxpool._core.compiling import Constant, Scalar
from jaxpool._core.sizes import surely_at_most


def is_inexact(dtype: DTypeLike) -> bool:
    return jnp.issubdtype(dtype, jnp.inexact)


def named(dtype: DTypeLike) -> np.dtype:
    try:
        result = jnp.dtype(dtype)
    except TypeError:
        result = None
    if result is None or not jnp.issubdtype(result, jnp.number):
        raise TypeError(
            f"`dtype` must be a float or integer dtype such as 'float32', got {dtype!r}."
        )
    return result


def canonical(dtype: DTypeLike) -> np.dtype:
    """Returns `dtype` as JAX holds it: 64-bit types narrow to 32 bits unless they are turned on."""
    return jnp.dtype(jax.dtypes.canonicalize_dtype(dtype))


def requested(dtype: DTypeLike | None) -> np.dtype | None:
    """Checks a `dtype` argument. It refuses a 64-bit integer type that JAX would silently narrow,
    since the caller probably asked for it to hold large sums.
    """
    if dtype is None:
        return None
    wanted = named(dtype)
    if canonical(wanted) != wanted and not is_inexact(wanted):
        raise ValueError(
            f"`dtype` {wanted} needs `jax_enable_x64`. Turn that on, or use uint32 or float32."
        )
    return canonical(wanted)


def for_kernels(dtype: DTypeLike) -> np.dtype:
    """Returns the dtype that kernels get in place of `dtype`. Booleans and types of 8 bits or fewer
    become a type that holds all their values and that every operation supports.
    """
    dtype = jnp.dtype(dtype)
    if dtype.itemsize > 1 or dtype == np.uint8:
        return dtype
    # Floats of 8 bits or fewer become float32, since they may lack an infinity, a sign or even 0.
    return jnp.dtype(jnp.float32 if is_inexact(dtype) else jnp.uint8 if dtype == bool else jnp.int8)


def accumulator(dtype: DTypeLike) -> np.dtype:
    """Returns the dtype in which kernels add values of `dtype`, which has at least 32 bits.

    If a sum of integers may outgrow that, the caller must widen them first.
    """
    dtype = jnp.dtype(dtype)
    if dtype.itemsize >= 4:
        return dtype
    return jnp.dtype(jnp.float32 if is_inexact(dtype) else jnp.int32)


def of_sum(dtype: DTypeLike) -> np.dtype:
    """Returns the dtype of `jnp.sum`, in which integers become the widest enabled type of their
    kind.
    """
    if is_inexact(dtype):
        return jnp.dtype(dtype)
    return canonical(np.uint64 if jnp.issubdtype(dtype, jnp.unsignedinteger) else np.int64)


def of_mean(dtype: DTypeLike) -> np.dtype:
    """Returns the dtype that `jnp.mean` gives for values of `dtype`."""
    if is_inexact(dtype):
        return jnp.dtype(dtype)
    return jnp.dtype(jnp.float64 if jnp.dtype(dtype).itemsize == 8 else jnp.float32)


def working(dtype: DTypeLike) -> np.dtype:
    """The float type in which a mean, a norm or a softmax of `dtype` is computed."""
    return accumulator(of_mean(dtype))


def for_counting(elements: int) -> np.dtype:
    """Returns the dtype in which to count up to `elements` by adding ones.

    It is float32 where that is exact, up to 2^24, since the C++ kernels add floats.
    """
    return jnp.dtype(jnp.float32 if surely_at_most(elements, 2**24) else jnp.int32)


def widened(dtype: DTypeLike, result: DTypeLike) -> np.dtype:
    """Returns the dtype that an input of `dtype` is cast to before it is summed into `result`."""
    dtype, result = jnp.dtype(dtype), jnp.dtype(result)
    if dtype == result and is_inexact(dtype):
        return dtype
    if is_inexact(dtype) or is_inexact(result):
        return np.promote_types(working(dtype), working(result))
    return result if result.itemsize >= 4 and np.can_cast(dtype, result) else of_sum(dtype)


def require_real(name: str, dtype: DTypeLike, purpose: str) -> None:
    if jnp.issubdtype(dtype, jnp.complexfloating):
        raise TypeError(
            f"`{name}` is {jnp.dtype(dtype)}, and {purpose} needs real numbers. "
            f"Pool `abs({name})`, or the real and imaginary parts apart."
        )


def identity(dtype: DTypeLike, largest: bool) -> np.ndarray:
    """The value that loses to every other in a max (`largest`) or a min."""
    if jnp.dtype(dtype) == bool:
        return np.array(not largest)
    if not is_inexact(dtype):
        limits = jnp.iinfo(dtype)
        return np.array(limits.min if largest else limits.max, dtype)
    infinity = np.array(-np.inf if largest else np.inf).astype(dtype)
    if np.isinf(infinity):
        return infinity
    return np.array(jnp.finfo(dtype).min if largest else jnp.finfo(dtype).max, dtype)


def missing(dtype: DTypeLike) -> np.ndarray:
    """What `jnp.take` reads past an array's end: NaN, or else an integer at a limit."""
    if is_inexact(dtype):
        return np.array(np.nan).astype(dtype)
    return identity(dtype, largest=jnp.issubdtype(dtype, jnp.signedinteger))


def _needs_a_float(name: str, what: str, dtype: DTypeLike) -> str:
    fix = "Pass `dtype=float32`, or cast" if name == "empty" else "Cast"
    return (
        f"`{name}` is {what}, and the result's dtype is {jnp.dtype(dtype)}. "
        f"{fix} the values to float32, or use an integer for `{name}`."
    )


def fill_value(empty: Scalar, dtype: DTypeLike, name: str = "empty") -> np.ndarray | jax.Array:
    """`empty` as a scalar of `dtype`; a value that an integer result cannot hold is an error.

    The exceptions are the infinities and float32's extremes, which stand for the dtype's limits.
    """
    if not isinstance(empty, Constant):
        if is_inexact(empty.dtype) and not is_inexact(dtype):
            raise TypeError(_needs_a_float(name, "a traced float, which may be NaN", dtype))
        return empty.astype(dtype)
    value = empty.value
    if is_inexact(dtype):
        if math.isinf(value):
            return identity(dtype, value < 0)
        with np.errstate(over="ignore"):
            return np.array(float(value)).astype(dtype)
    if math.isnan(value):
        raise ValueError(_needs_a_float(name, "NaN", dtype))
    low, high = (int(identity(dtype, largest)) for largest in (True, False))
    if abs(value) >= float(np.finfo(np.float32).max):
        # An infinity, or a number as large as float32's largest, becomes the integer type's limit.
        # So one `PoolSpec` serves floats and integers.
        value = low if value < 0 else high
    if not (low <= value <= high and value == int(value)):
        raise ValueError(
            f"`{name}`={value} does not fit the result's dtype, {jnp.dtype(dtype)}. "
            f"Use a whole number from {low} to {high}."
        )
    return np.array(int(value), dtype)


def round_quotient(quotient: jax.Array, remainder: jax.Array, divisor: jax.Array) -> jax.Array:
    """Turns the results of a floor division into the nearest integer, halves to even."""
    rest = divisor - remainder
    up = (remainder > rest) | ((remainder == rest) & (quotient & 1 == 1))
    return quotient + up.astype(quotient.dtype)


def cast(values: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Casts `values`. For an integer `dtype`, it rounds halves to even and clamps to the range."""
    if values.dtype in (dtype, bool) or not jnp.issubdtype(dtype, jnp.integer):
        return values.astype(dtype)
    limits = jnp.iinfo(dtype)
    if is_inexact(values.dtype):
        # XLA's conversion from floats to integers saturates, so no clamp is needed. Clamping the
        # floats first would be inexact, since a float cannot always hold an integer type's limit.
        return jnp.round(values).astype(dtype)
    own = jnp.iinfo(values.dtype)
    low, high = max(own.min, limits.min), min(own.max, limits.max)
    return values.clip(np.array(low, values.dtype), np.array(high, values.dtype)).astype(dtype)
