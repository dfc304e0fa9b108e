"""The table of modes. Every function, spec and layer takes its modes from here."""

from jaxpool._core import checks
from jaxpool._core.groups import Reduction
from jaxpool._statistics import count, logsumexp, norm, product, quantile, variance
from jaxpool._statistics.mode import Mode, Over

_ANY = Over.GROUPINGS | Over.BINS
_SEQUENCES = Over.ROWS | Over.SPANS

MODES = (
    Mode("max", Reduction.MAX, _ANY),
    Mode("min", Reduction.MIN, _ANY),
    Mode("mean", Reduction.MEAN, _ANY, takes_weights=True, takes_complex=True),
    Mode("sum", Reduction.SUM, _ANY, takes_weights=True, takes_complex=True),
    norm.LP,
    Mode("sqrt", Reduction.SQRT, _SEQUENCES | Over.AXES, takes_weights=True, takes_complex=True),
    Mode("first", Reduction.FIRST, _SEQUENCES, takes_complex=True),
    Mode("last", Reduction.LAST, _SEQUENCES, takes_complex=True),
    logsumexp.LOGSUMEXP,
    variance.STD,
    variance.VAR,
    product.PROD,
    quantile.MEDIAN,
    quantile.QUANTILE,
    count.COUNT,
)


def available(over: Over) -> dict[str, Mode]:
    return {mode.name: mode for mode in MODES if over in mode.over}


def named(name: object, over: Over) -> Mode:
    """Checks the `mode` argument, and returns the mode of that name."""
    known = available(over)
    return known[checks.choice("mode", name, known)]
