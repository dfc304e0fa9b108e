"""The layers whose variables and results are recorded."""

import jax
import numpy as np
from flax import nnx, traverse_util

import jaxpool as jp
from released.program import BOXES, HEIGHT, IMAGE, LENGTHS, SPEC, TOKENS, mesh, values

_INDICES = np.int32([[[[0, 3], [5, 1]]]])

# The constructor's positional and keyword arguments, and then the call's.
LAYERS = {
    "MaxPool": (((3, 3), 2, 1), {"return_indices": True}, (IMAGE,), {}),
    "MinPool": (((2, 2), 2), {"ceil_mode": True}, (IMAGE,), {}),
    "AvgPool": (((3, 3), 2, "SAME", False), {}, (IMAGE,), {"mask": IMAGE > 0}),
    "LpPool": (((2, 2), 2), {"p": 3}, (IMAGE,), {}),
    "StochasticPool": (((2, 2), 2), {"deterministic": True}, (abs(IMAGE),), {}),
    "GlobalPool": (("max",), {"keepdims": True}, (IMAGE,), {}),
    "AdaptiveAvgPool": (((3, None),), {}, (IMAGE,), {}),
    "AdaptiveMaxPool": (((2, 3),), {"return_indices": True}, (IMAGE,), {}),
    "PyramidPool": (((1, 2), "mean"), {"bins": "caffe"}, (IMAGE,), {}),
    "MaxUnpool": ((), {}, (values(1, 1, 2, 2), _INDICES, (2, 3)), {}),
    "RoIPool": ((2,), {"spatial_scale": 0.9}, (IMAGE, BOXES, [0, -1]), {}),
    "RoIAlign": (((2, 1),), {"aligned": False}, (IMAGE, BOXES[None]), {}),
    "SequencePool": (("last",), {"empty": 5}, (TOKENS,), {"lengths": LENGTHS}),
    "ShardedPool": ((SPEC,), {"padded": False}, None, {}),
    "GeM": ((2.5,), {}, (IMAGE,), {}),
    "GeM per channel": ((), {"num_features": 2, "param_dtype": "bfloat16"}, (IMAGE,), {}),
    "AttentionPool": ((2,), {"num_heads": 2}, (TOKENS,), {"lengths": LENGTHS}),
    # The first release lacks these.
    "WindowPool": (("std", (3, 3), 2, "SAME"), {"ddof": 1}, (IMAGE,), {}),
    "EmbeddingBag": ((5, 3, "sum"), {}, ([4, 0, 0, -1, 2], [0, 3, 5]), {}),
    "AttentiveStatisticsPool": ((2,), {"hidden_features": 3}, (TOKENS,), {"lengths": LENGTHS}),
}
RANDOMLY_INITIALISED = ("EmbeddingBag", "AttentiveStatisticsPool")


def build(api, name):
    arguments, options, *_ = LAYERS[name]
    if api == "nnx" and name in ("StochasticPool", *RANDOMLY_INITIALISED):
        options = options | {"rngs": nnx.Rngs(0)}
    return getattr(getattr(jp, api), name.split()[0])(*arguments, **options)


def _call_arguments(name):
    *_, arrays, options = LAYERS[name]
    return arrays or (jp.distribute(IMAGE, mesh(), HEIGHT),), options


def initial_variables(name, layer):
    """By path. What is random stands as zeros or a shape, since its bits are JAX's to change."""
    arrays, options = _call_arguments(name)
    if isinstance(layer, nnx.Module):
        tree = nnx.to_pure_dict(nnx.state(layer))
    else:
        tree = jax.jit(lambda key: layer.init(key, *arrays, **options))(jax.random.key(0))
    flat = traverse_util.flatten_dict(tree, sep="/")
    if name in RANDOMLY_INITIALISED:
        return jax.tree.map(np.zeros_like, flat)
    return {path: x.shape if path.endswith("key") else x for path, x in flat.items()}


def run(name, layer, parameters):
    """The layer's result, once it has loaded `parameters` as it would a checkpoint."""
    arrays, options = _call_arguments(name)
    tree = traverse_util.unflatten_dict(jax.tree.map(jax.numpy.asarray, parameters), sep="/")
    if not isinstance(layer, nnx.Module):
        return layer.apply(tree, *arrays, **options)
    graph, state = nnx.split(layer)
    nnx.replace_by_pure_dict(state, tree)
    return nnx.merge(graph, state)(*arrays, **options)
