"""What do I gain? Times a case beside the plain way and the peers, and compares their results."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool.check import peers
from jaxpool.check.jobs.base import Case, Function, as_pass
from jaxpool.check.jobs.inputs import scrambled, wide
from jaxpool.check.journal import Row, summary
from jaxpool.check.timing import Queued, Run, race

ALTERNATIVES = ("xla:cpu", "xla:gpu", "xla:tpu", "reference")
# The largest `_distance` at which two results agree. A training step gets more room, since its
# convolutions may run in fewer bits, and it magnifies their rounding.
_TOLERANCES = {"bfloat16": 2**-7, "float16": 2**-9, "step": 5e-2}
_TOLERANCE = 1e-3


@dataclasses.dataclass
class _Contender:
    run: Run
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)
    has_run: bool = False


@jax.jit
def _distance(x: Array, found: Sequence[Array], expected: Sequence[Array]) -> Array:
    """Measures how far `found` is from `expected`: the values' largest error over their peak, or
    the gradient's relative error if that is more.

    The plain way shares a tie's gradient among the tied elements, and jaxpool does not. So the
    gradient's errors are summed with random signs that depend only on each element's value. Tied
    elements get the same sign, and their differences cancel. Any other error gives a sum about as
    large as its norm.
    """
    pairs = zip(map(wide, found), map(wide, expected), strict=True)
    errors = [jnp.where(ours == theirs, 0, ours - theirs) for ours, theirs in pairs]
    peak = jnp.abs(jnp.nan_to_num(wide(expected[0]), posinf=0, neginf=0)).max()
    # A NaN among the errors is made infinite first, since XLA's max can drop a NaN.
    distance = jnp.nan_to_num(jnp.abs(errors[0]), nan=jnp.inf).max() / peak
    if len(errors) == 1:
        return distance
    bits = scrambled(lax.bitcast_convert_type(wide(x), jnp.uint32))
    sums = jnp.stack([jnp.where(bits >> n & 1, errors[1], -errors[1]).sum() for n in range(4)])
    return jnp.maximum(distance, jnp.sqrt((sums**2).mean() / (wide(expected[1]) ** 2).sum()))


def _compiled(
    programs: dict[str, _Contender], pass_name: str, arguments: Any, function: Function
) -> _Contender:
    """Compiles one pass of `function`. Functions that lower to the same program, as Flax's and the
    plain way often do, share one contender.
    """
    start = time.perf_counter()
    lowered = jax.jit(as_pass(function, pass_name)).lower(*arguments)
    if (text := lowered.as_text()) not in programs:
        program = lowered.compile()
        facts = {"compile_s": time.perf_counter() - start}
        if memory := program.memory_analysis():
            facts["temporary_mb"] = memory.temp_size_in_bytes / 1e6
        run = Queued(lambda: program(*arguments), jax.block_until_ready)
        # A CPU might run several queued calls at once, so there each one is waited for. The
        # lambda hides that `run` is `Queued`, so the timer treats it as an ordinary call.
        is_cpu = jax.default_backend() == "cpu"
        programs[text] = _Contender((lambda: run()) if is_cpu else run, facts)
    return programs[text]


def _entrants(
    case: Case, pass_name: str, arguments: Any, alternatives: Sequence[str]
) -> Iterator[tuple[str, Callable[[], _Contender]]]:
    """Each contender's name, and what prepares it. The "judge" is the plain way in float32."""
    job, compiled = case.job, partial(_compiled, {}, pass_name, arguments)

    def judge(plain: Function) -> _Contender:
        if "int" in case.dtype or job.is_step:
            return compiled(plain)
        with jax.default_matmul_precision("highest"):
            return compiled(lambda x, **more: plain(wide(x), **more).astype(x.dtype))

    def prepare(name: str) -> _Contender:
        if name in peers.IN_JAX:
            return compiled(lambda x, **more: job.peers[name](peers.load(name), **more)(x))
        return _Contender(peers.in_torch(name, job.peers[name], pass_name, *arguments))

    ways = {"jaxpool": job.call, "plain": job.plain, **job.yardsticks}
    ways |= {name: partial(job.call, implementation=name) for name in alternatives}
    yield from [("judge", partial(judge, job.plain))] if job.plain else []
    yield from ((name, partial(compiled, way)) for name, way in ways.items() if way)
    yield from ((name, partial(prepare, name)) for name in job.peers if peers.load(name))


def _one_pass(
    case: Case, name: str, arguments: Any, alternatives: Sequence[str], more: Mapping[str, Run]
) -> dict[str, Row]:
    """Times every contender on one pass. Their results are compared with the first one's, which is
    the judge's, or jaxpool's if there is no judge.
    """
    entrants = [*_entrants(case, name, arguments, alternatives)]
    entrants += [(rival, partial(_Contender, run)) for rival, run in more.items()]
    tolerance = _TOLERANCES.get(name, _TOLERANCES.get(case.dtype, _TOLERANCE))
    contenders, failures, expected = {}, {}, None
    for rival, prepare in entrants:
        try:
            contender = prepare()
            if not contender.has_run:
                results = getattr(contender.run, "restore", tuple)(contender.run())
                contender.has_run, found = True, [peers.as_array(result) for result in results]
                if expected is not None and rival not in case.job.yardsticks:
                    distance = float(_distance(arguments[0], found, expected))
                    contender.facts |= {"error": distance, "agrees": distance <= tolerance}
                expected = expected or found
            contenders[rival] = contender
        except Exception as error:
            if rival == "jaxpool":
                raise
            failures[rival] = {"failed": summary(error)}
    contenders.pop("judge", None)
    shares_cores = jax.default_backend() == "cpu" and (more or contenders.keys() & peers.IN_TORCH)
    times = race((contender.run for contender in contenders.values()), 0.05 * bool(shares_cores))
    return failures | {rival: {"ms": times[c.run], **c.facts} for rival, c in contenders.items()}


def measure(
    case: Case,
    alternatives: Sequence[str] = (),
    engines: Callable[[Case, Array], Mapping[str, Run]] = lambda case, x: {},
) -> dict[str, dict[str, Row]]:
    """For each pass and contender: its time, compile time, temporary memory and error.

    `engines` gives further contenders for the forward pass. Each may have a `restore`, which
    turns its result into a tuple of one array like jaxpool's, off the clock.
    """
    arguments = jax.jit(case.arguments)()
    more = {"forward": engines(case, arguments[0])}
    return {
        name: _one_pass(case, name, arguments, alternatives, more.get(name, {}))
        for name in case.passes
    }


def faults(passes: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Where one of jaxpool's own implementations failed, or strayed from the plain way."""
    own = "jaxpool", "xla", *ALTERNATIVES
    return [
        f"{name}, {rival}: " + (facts.get("failed") or f"off by {facts['error']:.1e}")
        for name, contenders in passes.items()
        for rival, facts in contenders.items()
        if rival in own and not facts.get("agrees", "failed" not in facts)
    ]
