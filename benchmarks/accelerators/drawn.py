"""The sweep's random cases as rows, at an accelerator's batch size."""

from collections.abc import Iterator

import jax

from benchmarks.accelerators.rows import Row
from benchmarks.sweep.cases import draw

DTYPES = ("float32", "bfloat16", "float16", "uint8")
_SCALE = 16


def rows(seed: int, count: int) -> Iterator[Row]:
    """One for each case and each of its peers."""
    for number in range(count):
        case = draw(seed, number, _SCALE)
        others = tuple(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in case.others)
        for name, peer in case.plain.items():
            yield Row(
                f"{number}: {case.label}, beside {name}", case.ours, peer, case.shape, others,
                winner_bytes=4 * ("max" in case.label), dtype=case.dtype,
                has_backward=case.dtype != "uint8" and name not in case.forward_only,
            )  # fmt: skip
