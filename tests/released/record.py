"""Writes a release's fixtures. Run it on that release, never on later code:

git worktree add ../release 0dbdd68
cd tests && PYTHONPATH=../../release python -m released.record version_2
"""

import inspect
import pickle
import sys

import jax
import numpy as np

import jaxpool as jp
from released import layers, program, specs
from released.signatures import signature
from released.storage import save


def public_callables():
    for module in (jp, jp.interop, jp.nnx, jp.linen):
        for name in module.__all__:
            path, member = f"{module.__name__}.{name}", getattr(module, name)
            if callable(member) and not inspect.isclass(member):
                yield path, member
            elif inspect.isclass(member):
                if member is not jp.PaddedArray:  # only `distribute` builds one
                    yield f"{path}.__init__", member.__init__
                for method_name, method in inspect.getmembers(member, inspect.isroutine):
                    ours = (getattr(method, "__module__", None) or "").startswith("jaxpool")
                    if ours and (method_name == "__call__" or not method_name.startswith("_")):
                        yield f"{path}.{method_name}", method


def pickled(value):
    return pickle.dumps(value, protocol=0).decode("ascii")


def spec_record(name):
    spec = specs.build(name)
    return {
        "dict": spec.to_dict(),
        "pickle": pickled(spec),
        "result": spec(specs.SPECS[name][-1]),
        "masked": spec(specs.SPECS[name][-1], mask=specs.mask(name)),
    }


def layer_record(api, name):
    layer = layers.build(api, name)
    initial = layers.initial_variables(name, layer)
    trained = {
        path: (np.float32(x) - program.values(*x.shape, 1)[..., 0]).astype(x.dtype)
        for path, x in initial.items()
        if not path.startswith("stream")
    }
    return {
        "initial": initial,
        "trained": trained,
        "result": layers.run(name, layer, trained),
    }


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 2)
    (folder,) = sys.argv[1:]
    save(f"{folder}/signatures", {path: signature(member) for path, member in public_callables()})
    save(f"{folder}/specs", {name: spec_record(name) for name in specs.SPECS})
    cases = [(api, name) for api in ("nnx", "linen") for name in layers.LAYERS]
    save(f"{folder}/layers", {" ".join(case): layer_record(*case) for case in cases})
    results = ((part, *result) for part, run in program.PARTS.items() for result in run())
    save(f"{folder}/program", {f"{part} {name}": value for part, name, value in results})
