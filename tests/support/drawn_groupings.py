"""Random groupings, at sizes on both sides of the thresholds in the tables and in the C++."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

import jaxpool as jp
from jaxpool.check.oracles.windows import windows_along
from support.conformance import pick
from support.pair_oracle import Pairs

# Around one, two and four vectors of each width, and the blocks of channels.
WIDTHS = (
    1,
    1,
    1,
    2,
    3,
    3,
    4,
    5,
    7,
    8,
    9,
    15,
    16,
    17,
    24,
    31,
    32,
    33,
    63,
    64,
    65,
    72,
    128,
    129,
    257,
)
LENGTHS = (1, 2, 3, 8, 9, 16, 17, 31, 32, 33, 64, 65, 128, 129, 255, 256, 257, 511, 513, 1000)
LONG = (1024, 1025, 4096, 4097, 9000, 20_000, 70_001, 300_000)
SIDES = (1, 2, 2, 2, 3, 3, 3, 3, 4, 5, 5, 6, 7, 8, 9, 10, 13, 16, 17)
LONG_SIDES = (31, 33, 49, 50, 64, 65, 100, 128, 257, 511, 512, 1025)
MOST_TERMS = 1_500_000  # pairs times features, which the oracle's time follows


@dataclasses.dataclass
class Grouping:
    """`pool(x, modes, **options)` turns the axes `pooled` of `shape` into those of `result`.

    Pairs number the elements and the groups over the axes `grouped`: the pooled ones, and any batch
    axis whose examples have groups of their own.
    """

    description: str
    pool: Callable
    shape: tuple[int, ...]
    result: tuple[int, ...]
    pooled: tuple[int, ...]
    grouped: tuple[int, ...]
    pairs: Pairs
    of_rows: bool = False
    marks: dict = dataclasses.field(default_factory=dict)  # arrays that `pool` takes by name

    def flat(self, array):
        """As `[elements or groups, features]`."""
        moved = np.moveaxis(array, self.grouped, range(len(self.grouped)))
        return moved.reshape(math.prod(moved.shape[: len(self.grouped)]), -1)

    def shaped(self, array, shape):
        order = [*self.grouped, *(at for at in range(len(shape)) if at not in self.grouped)]
        return array.reshape([shape[at] for at in order]).transpose(np.argsort(order))


def _pairs(members):
    """From a list of each group's elements."""
    group = np.repeat(np.arange(len(members)), [len(own) for own in members])
    return Pairs(group, np.concatenate([np.zeros(0, int), *members]).astype(int), len(members))


def _laid_out(rng, sizes):
    """A shape with a batch and channels around `sizes`, and the axes that those are."""
    batch, width = pick(rng, [1, 1, 2, 3, 8, 17, 40]), pick(rng, WIDTHS)
    if rng.random() < 0.3:
        return (batch, width, *sizes), tuple(range(2, 2 + len(sizes)))
    return (batch, *sizes, width), tuple(range(1, 1 + len(sizes)))


def _taps(size, window, stride, dilation, padding, ceil_mode, boundary):
    """`[windows, taps]` along one axis, with -1 for padding."""
    if boundary:
        sources = np.pad(np.arange(size), padding, boundary)
        found = windows_along(len(sources), window, stride, dilation, "VALID", False)
        return sources[np.array([taps for taps, _ in found])]
    found = windows_along(size, window, stride, dilation, padding, ceil_mode)
    return np.array([[*taps, *[-1] * (window - len(taps))] for taps, _ in found])


def windows(rng):
    rank = pick(rng, [1, 1, 2, 2, 2, 2, 3])
    sides = SIDES + LONG_SIDES * (rank == 1) if rank < 3 else (1, 2, 2, 3, 3, 4, 5)
    side, step = pick(rng, sides), pick(rng, [1, 1, 1, 2, 2, 3, None])
    is_square = rng.random() < 0.7
    window = [side if is_square else pick(rng, sides) for _ in range(rank)]
    strides = [step or k for k in window]
    dilation = [1 if rng.random() < 0.9 else pick(rng, [2, 3]) for _ in range(rank)]
    extents = [(k - 1) * d + 1 for k, d in zip(window, dilation, strict=True)]
    room = ([0, 5, 60, 700, 5000], [0, 1, 4, 7, 13, 28, 56, 130], [0, 1, 3, 6, 14])[rank - 1]
    sizes = [extent + pick(rng, room) for extent in extents]
    padding = pick(rng, ["VALID", "SAME", "SAME", None, None])
    boundary = None
    if padding is None:
        padding = [tuple(pick(rng, [0, 1, e // 2, e // 2, e - 1]) for _ in "ab") for e in extents]
        boundary = pick(rng, [None] * 8 + ["wrap", "reflect", "symmetric", "edge"])
    if rank == 1 and rng.random() < 0.15:  # an expanding window, which is mostly padding
        padding, sizes, boundary = [(extents[0] - 1, 0)], [max(extents[0] // 9, 1)], None
    ceil_mode = not boundary and rng.random() < 0.15
    shape, pooled = _laid_out(rng, sizes)
    return _windows(shape, pooled, window, strides, dilation, padding, ceil_mode, boundary)


def layers(rng):
    """The plain windows of networks. They have loops of their own, which `windows` seldom meets."""
    rank = pick(rng, [1, 2, 2, 2, 2, 3])
    side = pick(rng, [2, 3, 3] if rank == 3 else [2, 2, 3, 3, 3, 3, 4, 5, 5, 7, 9, 13])
    stride = pick(rng, [1, 2, side] if side < 5 else [1])
    sizes = [side + pick(rng, [0, 1, 4, 11, 25]) for _ in range(rank)]
    batch, width = pick(rng, [1, 2, 5]), pick(rng, WIDTHS[4:])
    if rng.random() < 0.25:
        shape, pooled = (batch, width, *sizes), tuple(range(2, 2 + rank))
    else:
        shape, pooled = (batch, *sizes, width), tuple(range(1, 1 + rank))
    padding = pick(rng, ["VALID", "SAME", [(side // 2, side // 2)] * rank])
    return _windows(shape, pooled, [side] * rank, [stride] * rank, [1] * rank, padding)


def _windows(shape, pooled, window, strides, dilation, padding, ceil_mode=False, boundary=None):
    rank, sizes = len(pooled), [shape[at] for at in pooled]
    paddings = [padding] * rank if isinstance(padding, str) else padding
    axes = list(zip(sizes, window, strides, dilation, paddings, strict=True))
    outputs = [size // stride + 1 for size, stride in zip(sizes, strides, strict=True)]
    if math.prod([*outputs, *window, *shape]) > 2 * MOST_TERMS * math.prod(sizes):
        return None
    taps = [_taps(*axis, ceil_mode, boundary) for axis in axes]
    element, is_inside = 0, True
    for number, (own, size) in enumerate(zip(taps, sizes, strict=True)):
        own = np.expand_dims(own, [at for at in range(2 * rank) if at % rank != number])
        element, is_inside = element * size + own, is_inside & (own >= 0)
    groups = math.prod(element.shape[:rank])
    group = np.nonzero(is_inside.reshape(groups, -1))[0]
    result = [*shape[: pooled[0]], *element.shape[:rank], *shape[pooled[-1] + 1 :]]
    options = {"dilation": tuple(dilation), "ceil_mode": bool(ceil_mode), "boundary": boundary}
    geometry = tuple(window), tuple(strides), padding

    def pool(x, modes, **more):
        return jp.window_pool(x, modes, *geometry, axes=pooled, **options, **more)

    pairs, name = Pairs(group, element[is_inside], groups), f"windows {geometry} {options}"
    return Grouping(name, pool, shape, tuple(result), pooled, pooled, pairs)


def whole_axes(rng):
    rank = pick(rng, [1, 1, 2, 2, 3])
    sizes = [pick(rng, (LENGTHS + LONG, LENGTHS[:14], LENGTHS[:8])[rank - 1]) for _ in range(rank)]
    shape, pooled = _laid_out(rng, sizes)
    if rank == 3 and rng.random() < 0.3:
        pooled = pooled[::2]
    result = tuple(1 if at in pooled else size for at, size in enumerate(shape))
    pool = functools.partial(jp.global_pool, axes=pooled, keepdims=True)
    pairs = _pairs([np.arange(math.prod(shape[at] for at in pooled))])
    return Grouping("whole axes", pool, shape, result, pooled, pooled, pairs)


def _of_rows(name, pool, shape, axis, each_example, **marks):
    """`each_example` lists the members of each example's groups, or those that all share."""
    count, rows = len(each_example[0]), shape[axis]
    members = [own + at * rows for at, groups in enumerate(each_example) for own in groups]
    grouped = (0, axis) if len(each_example) > 1 else (axis,)
    result = (*shape[:axis], count, *shape[axis + 1 :])
    return Grouping(name, pool, shape, result, (axis,), grouped, _pairs(members), True, marks)


def sequences(rng):
    shape, (axis,) = _laid_out(rng, [pick(rng, LENGTHS + LONG[:6])])

    def pool(x, modes, **options):
        results = jp.sequence_pool(x, modes, axis=axis, **options)
        return [_with_axis(result, axis) for result in results]

    if rng.random() < 0.5:
        return _of_rows("sequences", pool, shape, axis, [[np.arange(shape[axis])]])
    lengths = rng.integers(0, shape[axis] + 1, shape[0])
    given = lengths if axis == 1 else lengths[:, None]
    members = [[np.arange(length)] for length in lengths]
    return _of_rows("sequences", pool, shape, axis, members, lengths=given)


def _with_axis(result, axis):
    at = (slice(None),) * axis + (None,)
    return tuple(array[at] for array in result) if isinstance(result, tuple) else result[at]


def _packed(rng):
    """A shape, the axis of its rows, how many groups it has, and how many lists of them."""
    rows, width = pick(rng, LENGTHS + LONG + LONG), pick(rng, WIDTHS)
    count = min(max(int(rows / pick(rng, [0.5, 1, 1.5, 3, 10, 40, 300, 5000, 1e9])), 1), 20_000)
    features = pick(rng, [(width,), (width,), (width,), (pick(rng, [2, 4]), width), ()])
    if rng.random() < 0.7:
        return (rows, *features), 0, count, 1
    batch = pick(rng, [2, 3])
    return (batch, rows, *features), 1, count, pick(rng, [1, batch])


def _shared(marks):
    return marks[0] if len(marks) == 1 else marks


def ragged(rng):
    shape, axis, count, lists = _packed(rng)
    places = rng.random((lists, count + 1)) ** pick(rng, [1, 1, 8])
    offsets = np.sort((places * (shape[axis] + 1)).astype(int), 1)
    members = [[np.arange(*own[at : at + 2]) for at in range(count)] for own in offsets]

    def pool(x, modes, offsets, **options):
        return jp.ragged_pool(x, offsets, modes, axis=axis, **options)

    return _of_rows(f"{count} by offsets", pool, shape, axis, members, offsets=_shared(offsets))


def segments(rng):
    shape, axis, count, lists = _packed(rng)
    ids = (count * rng.random((lists, shape[axis])) ** pick(rng, [1, 1, 12])).astype(int)
    order = pick(rng, ["shuffled", "shuffled", "sorted", "promised"])
    ids = ids if order == "shuffled" else np.sort(ids, 1)
    ids = np.where(rng.random(ids.shape) < pick(rng, [0, 0, 0.2]), -1, ids)

    def members(own):
        rows = np.argsort(own, kind="stable")
        return np.split(rows, np.searchsorted(own[rows], np.arange(count)))[1:]

    def pool(x, modes, ids, **options):
        are_sorted = order == "promised"
        return jp.segment_pool(
            x, ids, count, modes, axis=axis, indices_are_sorted=are_sorted, **options
        )

    return _of_rows(
        f"{count} by {order} ids", pool, shape, axis, [*map(members, ids)], ids=_shared(ids)
    )


def spans(rng):
    shape, axis, _, lists = _packed(rng)
    count, rows = pick(rng, [1, 2, 7, 64, 300, 1025]), shape[axis]
    starts = rng.integers(0, rows, (lists, count))
    ends = np.minimum(starts + rng.integers(0, pick(rng, [3, 30, 500]), starts.shape), rows)
    members = [[*map(np.arange, *own)] for own in zip(starts, ends, strict=True)]

    def pool(x, modes, starts, ends, **options):
        return jp.span_pool(x, starts, ends, modes, axis=axis, **options)

    marks = {"starts": _shared(starts), "ends": _shared(ends)}
    return _of_rows(f"{count} spans", pool, shape, axis, members, **marks)


def draw(rng, kind=None):
    kinds = [windows] * 7 + [whole_axes, sequences, ragged, segments] * 3 + [spans]
    kind = kind or pick(rng, kinds)
    while True:
        if (grouping := kind(rng)) is None:
            continue
        elements = math.prod(grouping.shape[at] for at in grouping.grouped)
        terms = max(len(grouping.pairs.group), elements, grouping.pairs.groups)
        if terms * math.prod(grouping.shape) <= MOST_TERMS * elements:
            return grouping
