"""`log(sum(exp(x)))` and the softmax.

`exp` overflows from 89 on, and gives 0 below -104. So each group's peak is subtracted first, which
makes its largest term 1, and is added back to the logarithm.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxpool._core import scaling
from jaxpool._core.groups import Groups
from jaxpool._core.merging import Frame, Merge, Sums, Totals
from jaxpool._statistics.mode import Mode


def _shift(frame: Frame) -> Array:
    return jnp.nan_to_num(frame.peak)


def _terms(x: Array, shift: Array) -> Sums:
    # `shift` is the group's peak, which leaves out elements of weight 0, so such an element can lie
    # far above it. The exponent is capped at 80, whose exponential still fits float32, since an
    # infinite term would make the gradient NaN.
    return (jnp.exp(jnp.minimum(x - shift, 80)),)


def exponentials(x: Array, peak: Array) -> Array:
    """Returns `exp(x - peak)`. An infinite peak is first made finite, so that `inf - inf` gives no
    NaN.
    """
    return _terms(x, _shift(Frame(peak=peak)))[0]


def _moved(sums: Sums, _: Array, own: Array, shift: Array) -> Sums:
    return (sums[0] * _terms(own, shift)[0],)


_EXPONENTIALS = Merge(("peak",), _terms, _moved, _shift, is_finite_at_zero=True)


def _logsumexp(groups: Groups, x: Array) -> Array:
    return finished(groups.merged(_EXPONENTIALS, x))


def finished(totals: Totals) -> Array:
    frame, (total,), _, unit = totals
    logarithm = jnp.log(scaling.nonzero(total)) + jnp.log(unit)
    return jnp.where(scaling.is_zero(total), -jnp.inf, logarithm + frame.peak)


def softmax_by_sums(groups: Groups, logits: Array) -> Sequence[Array]:
    """The softmax, and its sum: 1, or 0 for a group that is empty or all -inf."""
    frame, (terms,) = groups.framed(_EXPONENTIALS, groups.zeroed(logits))
    # A group whose peak is infinite has no meaningful softmax, and gets NaN.
    total = groups.sum(terms) * jnp.where(frame.peak == jnp.inf, jnp.nan, 1)
    shares = groups.zeroed(terms / groups.expand(scaling.nonzero(total)))
    return shares, (total != 0).astype(total.dtype)


def softmax(groups: Groups, logits: Array) -> Sequence[Array]:
    """Returns what `softmax_by_sums` does, but by the groups' own kernel if they have one."""
    return groups.own_softmax(logits) or softmax_by_sums(groups, logits)


LOGSUMEXP = Mode("logsumexp", _logsumexp, empty=-math.inf, takes_weights=True)
