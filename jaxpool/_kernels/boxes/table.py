"""Which kernel pools the bins of boxes, and why."""

import dataclasses

from jaxpool._core.groups import Reduction
from jaxpool._kernels.boxes import long_sums
from jaxpool._kernels.boxes import native as cpp
from jaxpool._kernels.boxes.accelerators import BoxesAtOnce, BoxesByMasks
from jaxpool._kernels.boxes.reference import BoxesInChunks
from jaxpool._kernels.common import choice
from jaxpool._kernels.common.choice import (
    Table,
    always,
    around,
    cannot,
    left_to_xla,
    native,
    reference,
    xla,
)
from jaxpool._kernels.common.problem import Step
from jaxpool._kernels.native.calls import FLOATS, Native

# The portable kernels loop over chunks of boxes. Each pair holds the number of output elements in a
# chunk, and the number of samples per bin that one trip of the inner loop reads. A CPU's chunk fits
# its cache, and an accelerator's is large enough to keep it busy.
_CPU_CHUNK, _ACCELERATOR_CHUNK = (2**16, 1), (2**23, 4)

BOXES: Table = (
    around(
        lambda r: r.step.is_backward and long_sums.count_parts(r.problem) > 1,
        lambda r: dataclasses.replace(r, problem=long_sums.one_part(r.problem)),
        lambda _, inner: long_sums.InParts(inner),
    ),
    choice.NEEDS_A_CPU,
    cannot(
        lambda r: r.problem.mode is Reduction.MAX and r.problem.sampling != "pixels",
        'the native kernels take only the "mean" of interpolated points',
    ),
    choice.takes_only(*FLOATS),
    choice.NEEDS_THE_LIBRARY,
    choice.NEEDS_ONE_DEVICE,
    left_to_xla(lambda r: r.step is Step.PICK, "only forward mode reads at the winners"),
    native(always, lambda _: Native(cpp.call)),
    xla(
        lambda r: r.tuned_for != "cpu" and BoxesByMasks.suits(r.problem),
        lambda r: BoxesByMasks(*_ACCELERATOR_CHUNK, r.target.is_local, r.target.may_drop_nan),
    ),
    xla(
        lambda r: r.tuned_for != "cpu" and BoxesAtOnce.suits(r.problem),
        lambda _: BoxesAtOnce(),
    ),
    xla(
        lambda r: r.tuned_for != "cpu",
        lambda r: BoxesInChunks(*_ACCELERATOR_CHUNK, r.target.is_local),
    ),
    reference(always, lambda r: BoxesInChunks(*_CPU_CHUNK, r.target.is_local)),
)
