"""Two real processes, joined by `jax.distributed` over loopback. This file is their program."""

import functools
import json
import os
import socket
import subprocess
import sys

import numpy as np

OPTIONS = {"window_shape": (3, 3), "strides": 2, "padding": 1}
X = np.float32(np.random.default_rng(0).integers(0, 3, (1, 15, 6, 2)))


def work(rank, port):
    import jax
    from jaxlib import _jax

    import jaxpool

    # Left alone, gloo would bind the address of the machine's hostname.
    gloo = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    x = jaxpool.distribute(X, jax.make_mesh((4,), ("rows",)), jax.P(None, "rows"))
    spec = jaxpool.PoolSpec("max", **OPTIONS)
    gradient = jax.jit(jax.grad(lambda x: jaxpool.sharded_pool(x, spec).data.sum()))(x)
    print(
        json.dumps([(s.index[1].start, s.data.tolist()) for s in gradient.data.addressable_shards])
    )


def test_gradient_is_exact():
    from support import oracle  # which the workers cannot import

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    direct = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    start = functools.partial(subprocess.Popen, stdout=subprocess.PIPE, text=True, env=direct)
    workers = [start([sys.executable, __file__, str(rank), str(port)]) for rank in range(2)]
    try:
        printed = [worker.communicate(timeout=240)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0]
    lines = [line for text in printed for line in text.splitlines() if line.startswith("[[")]
    blocks = sorted(block for line in lines for block in json.loads(line))
    gradient = np.concatenate([block for _, block in blocks], 1)
    np.testing.assert_array_equal(gradient[:, :15], oracle.pool("max", X, **OPTIONS)[2])


if __name__ == "__main__":
    work(*map(int, sys.argv[1:]))
