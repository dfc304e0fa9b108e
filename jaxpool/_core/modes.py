"""The table of modes. Each statistic is written once, for every kind of group."""

import dataclasses
import enum
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._core import checks, dtypes, scaling
from jaxpool._core.compiling import Scalar
from jaxpool._core.groups import Groups, Reduction, Weighted
from jaxpool._core.types import WithIndices

# Gets floats of at least 32 bits, with 0 for absent elements. What it gives an empty group is
# replaced, but must be finite.
Formula = Callable[[Groups, Array], Array]


class Over(enum.Flag):
    """What a mode can pool. A formula that calls `expand` cannot pool windows, which overlap."""

    WINDOWS = enum.auto()
    BINS = enum.auto()  # of a pyramid
    AXES = enum.auto()  # whole ones, on one device or many
    ROWS = enum.auto()  # of sequences and segments
    DISJOINT = AXES | ROWS
    ALL = WINDOWS | BINS | AXES | ROWS


@dataclasses.dataclass(frozen=True)
class Mode:
    name: str
    method: Reduction | Formula
    over: Over
    takes_complex: bool = False
    takes_weights: bool = False

    @property
    def selects(self) -> bool:
        """Whether the result is one of the elements, and so has an index."""
        return self.method in (Reduction.MAX, Reduction.MIN, Reduction.FIRST, Reduction.LAST)

    def result_dtype(self, dtype: np.dtype, weighted: bool = False) -> np.dtype:
        if self.selects:
            return dtype
        sums = self.method is Reduction.SUM and not weighted
        return dtypes.of_sum(dtype) if sums else dtypes.of_mean(dtype)


def _shifted(groups: Groups, x: Array) -> tuple[Array, Array]:
    """`x` less its group's peak, and that peak; where the peak is not finite, `x` itself."""
    peak = groups.max(lax.stop_gradient(x))
    return groups.zeroed(x - groups.expand(jnp.where(jnp.isfinite(peak), peak, 0))), peak


def softmax(groups: Groups, logits: Array) -> Array:
    terms = jnp.exp(_shifted(groups, logits)[0])
    return groups.zeroed(terms / scaling.nonzero(groups.expand(groups.sum(terms))))


def _logsumexp(groups: Groups, x: Array) -> Array:
    exponents, peak = _shifted(groups, x)
    # Elements of weight 0 can lie above the peak, and an infinity would spoil their gradient.
    total = groups.sum(jnp.exp(jnp.minimum(exponents, 80)))
    return jnp.where(total == 0, -jnp.inf, jnp.log(scaling.nonzero(total)) + peak)


def _variance(groups: Groups, x: Array) -> Array:
    return groups.mean(groups.zeroed(x - groups.expand(groups.mean(x))) ** 2)


def _std(groups: Groups, x: Array) -> Array:
    # Just far enough for the squares to fit, since the cotangent is scaled too.
    peak = scaling.binade(groups.max(jnp.abs(lax.stop_gradient(x))))
    unit = peak / peak.clip(2.0**-30, 2.0**30)
    scaled = groups.zeroed(x / scaling.nonzero(groups.expand(unit)))
    return unit * scaling.power(_variance(groups, scaled), 0.5)


def _product_of_normal(groups: Groups, x: Array) -> Array:
    """A sum of logarithms, in three parts, of which only the smallest is rounded."""
    mantissa, exponent = jnp.frexp(jnp.abs(x))
    logarithm = jnp.log2(2 * mantissa)
    coarse = jnp.round(16 * logarithm) / 16
    parts = (exponent - 1).astype(x.dtype), coarse, logarithm - coarse
    exponents, coarse, fine = (groups.sum(part) for part in parts)
    carry = jnp.round(coarse + fine)
    power = (exponents + carry).clip(-4096, 4096).astype(jnp.int32)
    size = jnp.ldexp(2.0 ** (coarse - carry + fine), power)
    fractions, negatives = (groups.sum(some.astype(x.dtype)) for some in (x % 1 != 0, x < 0))
    return jnp.where(fractions == 0, jnp.round(size), size) * (1 - 2 * (negatives % 2))


def _product(groups: Groups, x: Array) -> Array:
    is_zero, is_finite = x == 0, jnp.isfinite(x)
    normal = jnp.where(is_zero | ~is_finite, 1, x)
    fixed = lax.stop_gradient(normal)
    # This factor is 1, and has the derivatives of the others' product.
    change = jnp.exp(groups.sum(jnp.log1p((normal - fixed) / fixed)))
    # The product of one zero or two, as polynomials, so that their derivatives are right.
    zeros, count = jnp.where(is_zero, x, 0), groups.sum(is_zero.astype(x.dtype))
    one = groups.sum(zeros)
    two = (one**2 - groups.sum(zeros**2)) / 2
    of_zeros = jnp.select([count == 0, count == 1, count == 2], [jnp.ones_like(one), one, two])
    product = _product_of_normal(groups, fixed)
    # A zero beats finite factors whose product overflows, but not an infinity or NaN.
    product = jnp.where(count > 0, jnp.nan_to_num(product), product) * (change * of_zeros)
    endless = lax.stop_gradient(jnp.where(is_finite, 0, x))
    size, negatives = groups.sum(jnp.abs(endless)), groups.sum((endless < 0).astype(x.dtype))
    return product * jnp.where(size == 0, 1, size * (1 - 2 * (negatives % 2)))


_SUMS = {"takes_complex": True, "takes_weights": True}
MODES = (
    Mode("max", Reduction.MAX, Over.ALL),
    Mode("min", Reduction.MIN, Over.ALL),
    Mode("mean", Reduction.MEAN, Over.ALL, **_SUMS),
    Mode("sum", Reduction.SUM, Over.ALL, **_SUMS),
    Mode("lp", Reduction.LP, Over.WINDOWS),
    Mode("sqrt", Reduction.SQRT, Over.DISJOINT, **_SUMS),
    Mode("first", Reduction.FIRST, Over.ROWS, takes_complex=True),
    Mode("last", Reduction.LAST, Over.ROWS, takes_complex=True),
    Mode("logsumexp", _logsumexp, Over.DISJOINT, takes_weights=True),
    Mode("std", _std, Over.DISJOINT, takes_weights=True),
    Mode("var", _variance, Over.DISJOINT, takes_weights=True),
    Mode("prod", _product, Over.DISJOINT),
)


def available(over: Over) -> dict[str, Mode]:
    return {mode.name: mode for mode in MODES if over in mode.over}


def named(name: object, over: Over) -> Mode:
    """The `mode` argument."""
    known = available(over)
    return known[checks.choice("mode", name, known)]


def check_indices(mode: Mode, over: Over, return_indices: object) -> bool:
    indices = checks.flag("return_indices", return_indices)
    if indices and not mode.selects:
        names = " or ".join(name for name, other in available(over).items() if other.selects)
        raise ValueError(f"`return_indices` needs {names} pooling, not {mode.name}. Leave it out.")
    return indices


def check_dtypes(mode: Mode, dtype: np.dtype, result: np.dtype, weights: Array | None) -> None:
    if not (mode.takes_complex and jnp.issubdtype(result, jnp.complexfloating)):
        dtypes.require_real("inputs", dtype, f"this {mode.name} pooling")
    if mode.selects and result != dtype:
        raise ValueError(
            f"`dtype` does not apply to {mode.name}. Leave it out, and cast the result."
        )
    if weights is not None:
        dtypes.require_real("weights", weights.dtype, "weighting")
        if not mode.takes_weights:
            names = ", ".join(other.name for other in MODES if other.takes_weights)
            raise ValueError(
                f"`weights` apply to the modes {names}, not {mode.name}. "
                "Leave them out, or multiply the values by them."
            )


def pool(
    mode: Mode,
    groups: Groups,
    x: Array,
    dtype: np.dtype,
    empty: Scalar | None = None,
    indices: bool = False,
    weights: Array | None = None,
) -> Array | WithIndices:
    """Pools `x` into `dtype`. Without `empty`, a reduction leaves its own value in empty groups."""
    fill = None if empty is None else dtypes.fill_value(empty, dtype)
    method, found, counted = mode.method, None, groups
    if isinstance(method, Reduction) and weights is None:
        if indices:
            values, found = groups.select(method, x)
        else:
            values = groups.reduce(method, x)
    else:
        x = x.astype(dtypes.working(x.dtype))
        if weights is not None:
            counted = Weighted(groups, weights.astype(jnp.finfo(x.dtype).dtype))
        x = counted.zeroed(x)
        values = counted.reduce(method, x) if isinstance(method, Reduction) else method(counted, x)
        fill = np.zeros((), dtype) if fill is None else fill
        # Weights that cancel still have a sum.
        counted = groups if method is Reduction.SUM else counted
    values = dtypes.cast(values, dtype)
    if fill is not None and counted.may_be_empty():
        values = jnp.where(counted.count() != 0, values, fill)
    return values if found is None else (values, found)


def pool_nothing(
    shape: tuple[int, ...], dtype: np.dtype, empty: Scalar, indices: bool
) -> Array | WithIndices:
    """The result where there is no element, or no group."""
    values = jnp.full(shape, dtypes.fill_value(empty, dtype), dtype)
    return (values, jnp.full(shape, -1, jnp.int32)) if indices else values
