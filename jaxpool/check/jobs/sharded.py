"""The sharded functions, on images whose rows are split over all of this process's devices."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

import jaxpool
from jaxpool.check.jobs import family
from jaxpool.check.jobs.base import Case, Job, by_differences
from jaxpool.check.jobs.windows import windows


def cases() -> Iterator[Case]:
    devices, rows = jax.local_devices(), jax.P(None, "rows")
    mesh, count = jax.sharding.Mesh(np.array(devices), ("rows",)), len(devices)
    split: dict[str, Any] = {"mesh": mesh, "partition": rows}
    on_blocks = partial(jax.shard_map, mesh=mesh, in_specs=rows, out_specs=rows)
    spec, kernel = jaxpool.PoolSpec("max", (3, 3), 2, 1), np.arange(-6, 6).reshape(3, 1, 2, 2) / 4

    def unpool(x: Array, indices: Array) -> Any:
        sizes, tiles = (2 * x.shape[1], 2 * x.shape[2]), jaxpool.PoolSpec("max", (2, 2), 2)
        return jaxpool.sharded_max_unpool(x, indices, sizes, tiles, **split)

    def mean_of_padded(x: Array) -> Array:
        return jaxpool.sharded_global_pool(jaxpool.distribute(x, mesh, rows))

    def convolved(x: Any) -> Any:
        padded = np.pad(x, ((0, 0), (1, 1), (0, 0), (0, 0)))
        return sum(padded[:, tap : tap + x.shape[1]] @ kernel[tap, 0] for tap in range(3))

    def convolve(x: Array) -> Any:
        return jaxpool.sharded_conv(x, kernel.astype(x.dtype), **split)

    @on_blocks
    def from_above(block: Array) -> Array:
        return jaxpool.halo_exchange(block, "rows", 1, (1, 0), boundary="wrap")[:, :-1]

    pooled = windows("max", (3, 3), 2, 1)
    in_blocks = on_blocks(partial(jaxpool.pool_block, spec=spec, partition=rows))
    upsample = partial(jaxpool.sharded_upsample, factors=2, axes=1, **split)
    global_max = partial(jaxpool.sharded_global_pool, mode="max", **split)
    jobs = {
        "sharded_pool": replace(pooled, call=partial(jaxpool.sharded_pool, spec=spec, **split)),
        "sharded_global_pool": Job(global_max, host=family.whole_axes("max").host),
        "sharded_max_unpool": replace(family.unpool(2), call=unpool),
        "sharded_conv": Job(convolve, host=by_differences(convolved, apart=(0,)), takes_nan=False),
        "sharded_upsample": Job(upsample, host=by_differences(lambda x: x.repeat(2, 1))),
        "pool_block": replace(pooled, call=in_blocks, has_winners=False),
        "halo_exchange": Job(from_above, host=by_differences(lambda x: np.roll(x, 1, 1))),
    }
    yield from (Case(name, job, (2, 4 * count, 6, 2)) for name, job in jobs.items())
    uneven = replace(family.whole_axes("mean"), call=mean_of_padded)
    yield Case("distribute", uneven, (2, 4 * count - 1, 6, 2))
