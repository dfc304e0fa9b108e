"""The table of cases. The check, the benchmarks and the tests of the whole API all read it."""

import dataclasses
from functools import partial

import numpy as np

from jaxpool.check.jobs import family, groups, nets
from jaxpool.check.jobs.base import WIDE, Case, Job, Shape, behind_relu
from jaxpool.check.jobs.boxes import boxes, every_width, moving
from jaxpool.check.jobs.groups import one_for, padded, ragged, segments, spans
from jaxpool.check.jobs.windows import causal_mean, windows

_MASK, _WEIGHTS, _ROWS = ("mask",), ("weights",), ("rows",)
_HALVING = windows("mean", (2, 2), 2)
_STEM, _SMOOTH = windows("max", (3, 3), 2, 1), windows("mean", (3, 3), 1, 1)


def every_function() -> list[Case]:
    """A call of each public function on a small batch of images, whose sizes may be symbolic."""
    three, columns = (lambda _: 3), (lambda shape: shape[2])
    on_images = partial(boxes, count=columns, sides=(2, 9), bins=2)
    jobs = {
        "max_pool": windows("max", (3, 3), 2, "SAME"),
        "avg_pool": windows("mean", (3, 2), 2, "SAME", count_include_pad=False),
        "segment_pool-min": segments("min", three),
        "ragged_pool": ragged("mean", lambda _: 6),
        "sequence_pool-max": padded("max", "lengths"),
        "global_pool-max": family.whole_axes("max"),
        "roi_align": on_images("mean"),
        "max_unpool": family.unpool(2),
        "adaptive_avg_pool": family.adaptive("mean", (5, None)),
        "min_pool": windows("min", (2, 2), 2, 1, given=_MASK, ceil_mode=True, empty=0),
        "window_pool-std": windows("std", (3, 2), 2, "SAME", given=_MASK),
        "span_pool": spans("mean", 5),
        "segment_pool-rows": segments("mean", three, given=("rows", "scores", "mask")),
        "global_pool-mean": family.whole_axes("mean"),
        "roi_pool": on_images("pool"),
        "adaptive_max_pool": family.adaptive("max", (3, 4)),
        "sum_pool": windows("sum", (2, 2), 1, 1, dilation=(2, 1)),
        "lp_pool": windows("lp", (3, 2), 2, "SAME", p=3),
        "window_pool-median": windows("median", (2, 2), 2, "SAME", footprint=[[1, 1], [0, 1]]),
        "gem_pool": family.gem(),
        "segment_softmax": groups.softmax(three),
        "attention_pool": groups.attention(),
        "blur_pool": family.blur(),
        "pyramid_pool": family.pyramid("mean", (1, 3)),
        "stochastic_pool-drawn": family.stochastic(draws=True),
        "fractional_max_pool": family.fractional(from_key=False),
        "quantized_avg_pool": family.quantized(),
        "multiscale_roi_align": moving(on_images("mean", levels=2)),
        "pack-unpack": groups.round_trip(groups.repacked),
        "converters": groups.round_trip(groups.converted),
        "max_pool-wrap": windows("max", (3, 2), 2, 1, boundary="wrap"),
        "avg_pool-lengths": causal_mean(),
        "window_pool-stages": windows("logsumexp", (5, 2), 2, "SAME"),
        "global_pool-std": family.whole_axes("std", given=_MASK),
        "stochastic_pool-expected": family.stochastic(draws=False),
        "fractional_max_pool-key": family.fractional(from_key=True),
        "roi_align-flat": on_images("mean", is_flat=True),
        "sequence_pool-last": padded("last", "mask"),
        "segment_pool-many": segments("logsumexp", columns),
        "ragged_pool-several": ragged("max+std", three, given=_ROWS),
        "window_pool-quantile": windows("quantile", (3, 2), 2, "SAME", q=0.75),
        "segment_pool-count": segments("sum+count", three, given=_MASK),
        "segment_sum-and-kin": groups.drop_ins("sum+mean+max+min"),
        "segment_prod": groups.drop_ins("prod"),
    }
    return [Case(name, job) for name, job in jobs.items()]


def risks() -> list[Case]:
    """Cases on which a device is most likely to go wrong: races in scatters, and the order in which
    ties are settled.
    """
    four, crowd, narrow = (lambda _: 4), (1, 8192, 1, 8), (4, 8, 6, 2)
    # XLA does not say which tied element select-and-scatter finds, and a TPU's gradient uses it.
    as_on_tpu = dataclasses.replace(_STEM, call=partial(_STEM.call, implementation="xla:tpu"))
    disk = np.hypot(*np.ogrid[-2:3, -2:3]) <= 2
    return [
        Case("ties, in a TPU's gradient", as_on_tpu, (2, 16, 16, 8)),
        Case("race, max into 4 segments", segments("max", four), crowd),
        Case("ties, overlapping windows", windows("max", (3, 3), 1, 1), (2, 9, 9, 3)),
        Case("race, sum of gathered rows", segments("sum", four, given=_ROWS + _WEIGHTS), crowd),
        Case("race, unpooling that collides", family.unpool(4), (2, 32, 32, 8)),
        Case("race, min into many segments", segments("min", lambda _: 512, "hubs"), crowd),
        Case("race, long ragged groups", ragged("mean", four), crowd),
        Case("race, boxes that overlap", boxes("mean", lambda _: 64, (2, 9), 2), (1, 8, 6, 8)),
        Case("ties, windows of 9x9", windows("max", (9, 9), 1, 4), (1, 12, 12, 2)),
        Case("ties, a long window", windows("max", (100,), 2, given=_MASK), (2, 300, 2)),
        Case("ties, a volume", windows("max", (2, 2, 2), 2, channels_first=True), (2, 2, 6, 6, 6)),
        Case("ties, spans", spans("max", 20), (2, 40, 1, 4)),
        Case("ties, a disk", windows("max", (5, 5), 1, 2, footprint=disk), narrow),
        Case("a long median", windows("median", (101,)), (2, 200, 2)),
        Case("a weighted mean", windows("mean", (3, 3), 2, 1, given=_WEIGHTS), narrow),
        Case("a product with zeros", windows("prod", (2, 2)), narrow),
        Case(
            "boxes with adaptive samples", boxes("mean", four, (2, 9), 2, sampling_ratio=0), narrow
        ),
    ]


def real_sizes() -> list[Case]:
    """Cases that small arrays never reach: bins that end on a pixel, long windows, and work that is
    shared among threads.
    """
    strip, maps, rows = (1, 9, 67, WIDE), (4, 56, 56, WIDE), (1, 16384, 1, WIDE)

    def long_windows(mode: str, channels: int) -> Case:
        """Two windows, each too large for a cache, so that a kernel may cut their channels."""
        length = 200_000 // channels
        job = windows(mode, (length,), length)
        return Case(f"long windows, {mode} of {channels} channels", job, (1, 2 * length, channels))

    def on_samples(name: str, job: Job, shape: Shape) -> Case:
        """Makes a case with a wider tolerance. A sample's position is a float32, so its
        interpolation weights are coarser the larger the map is.
        """
        return Case(name, job, shape, rounding=max(shape[1:3]) * 2**-24)

    adaptive_samples = every_width("mean", sampling_ratio=0)
    detections = boxes("mean", lambda _: 16, (4, 36), 7)
    return [
        Case("7 bins on every width, roi_pool", every_width("pool"), strip),
        on_samples("7 bins on every width, roi_align", adaptive_samples, strip),
        # 27, 13 and 7 channels each fill one SIMD vector and part of a second, for vectors of 16, 8
        # and 4 floats respectively.
        long_windows("mean", 27),
        long_windows("mean", 13),
        long_windows("mean", 7),
        long_windows("max", WIDE),
        Case("long bins", family.adaptive("mean", (7, 1)), (1, 48000, 1, 13)),
        Case("halves, in a mean of six bytes", family.quantized(width=3)),
        Case("threads, max k3 s2", _STEM, maps),
        Case("threads, mean k3 s1", _SMOOTH, (2, 28, 28, 8 * WIDE)),
        Case("threads, global std", family.whole_axes("std"), maps),
        Case("threads, segment sum", segments("sum", lambda _: 300, "hubs"), rows),
        Case("threads, ragged max", ragged("max", lambda _: 300), rows),
        Case("threads, padded mean", padded("mean", "lengths"), (32, 512, 1, WIDE)),
        on_samples("threads, roi_align", detections, (1, 40, 40, 8 * WIDE)),
    ]


def layers() -> list[Case]:
    """The windows of nine well-known models, which the headline figures are about."""
    return [
        Case("ResNet stem: max k3 s2", _STEM, (8, 112, 112, 64)),
        Case("VGG: max k2 s2", windows("max", (2, 2), 2), (16, 56, 56, 128)),
        Case("Inception v3: mean k3 s1", _SMOOTH, (8, 35, 35, 288)),
        Case("YOLO SPPF: max k5 s1", windows("max", (5, 5), 1, 2), (8, 20, 20, 512)),
        Case("DenseNet: mean k2 s2", _HALVING, (16, 56, 56, 128)),
        Case("Inception: max k3 s1", windows("max", (3, 3), 1, 1), (16, 28, 28, 256)),
        Case("YOLO SPP: max k13 s1", windows("max", (13, 13), 1, 6), (4, 20, 20, 512)),
        Case("3-D U-Net: max k2 s2", windows("max", (2, 2, 2), 2), (2, 32, 48, 48, 32)),
        Case("M5 audio: max k4 s4", windows("max", (4,), 4), (8, 4000, 128)),
    ]


def models() -> list[Case]:
    """What is timed, most important first. These are the sizes for a CPU."""
    stem_map, head, tokens = (8, 112, 112, 64), (32, 14, 14, 1024), (32, 256, 384)
    edges, series, photograph = (200_000, 32), (1, 200_000, 1), (1, 160, 160, 1)
    points = (500_000, 3)
    whole, adaptive = family.whole_axes, family.adaptive
    planes = partial(windows, channels_first=True)
    hubs = partial(segments, count=one_for(10), order="hubs")
    bag = ragged("sum", one_for(25), given=_ROWS, reads=2)
    gcn = segments("sum", one_for(1), given=_ROWS + _WEIGHTS, reads=10)
    gat = segments("mean", one_for(1), given=("rows", "scores"), reads=10)
    detections = partial(boxes, "mean", lambda _: 256, (8, 160), 7)
    proposals = partial(boxes, "pool", lambda _: 16, (4, 36), 7)
    wide_median = windows("median", (31, 31), 1, 15, boundary="edge")
    disk = windows("max", (31, 31), 1, 15, footprint=np.hypot(*np.ogrid[-15:16, -15:16]) <= 15)
    return [
        *layers()[:3],
        Case("ResNet stem after relu: max k3 s2", behind_relu(_STEM), stem_map),
        Case("BERT: padded mean", padded("mean", "lengths"), tokens),
        Case("GraphSAGE: segment max", segments("max", one_for(10)), edges),
        Case("Small VGG: training step", nets.vgg(), (16, 64, 64, 3)),
        Case("DLRM: embedding bag", bag, (100_000, 64)),
        Case("PointNet after relu: global max", behind_relu(whole("max", (1,))), (16, 1024, 256)),
        Case("Mask R-CNN: roi_align", detections(), (1, 200, 304, 64)),
        Case("ResNet head: global mean", whole("mean"), head),
        Case("AlphaFold: weighted mean", family.weighted_mean((1,), (0, 1)), (64, 1024, 64)),
        Case("Hub nodes: segment sum", hubs("sum"), edges),
        Case("Packed sentences: ragged mean", ragged("mean", one_for(64)), (16384, 384)),
        Case("ResNet stem in bfloat16: max k3 s2", _STEM, stem_map, "bfloat16"),
        *layers()[3:],
        Case("Small ResNet: training step", nets.resnet(), (8, 112, 112, 3)),
        Case("GCN: weighted sum of neighbours", gcn, (20_000, 64)),
        Case("Rolling max: k1000", windows("max", (1000,)), series),
        Case("Denoising: median k7, SAME", windows("median", (7, 7), 1, "SAME"), photograph),
        Case("Coreference: mean of 256 spans", spans("mean", 256), (4, 512, 384)),
        Case("Small 3-D U-Net: training step", nets.unet(), (1, 32, 32, 32, 4)),
        Case("PSPNet: adaptive mean to 6x6", adaptive("mean", (6, 6)), (4, 65, 65, 512)),
        Case("SegNet: unpool k2", family.unpool(2), (8, 56, 56, 64)),
        Case("Retrieval: GeM", family.gem(), head),
        Case("GAT: attention over neighbours", gat, (20_000, 8, 8)),
        Case("Hub nodes in bfloat16: segment max", hubs("max"), edges, "bfloat16"),
        Case("Hub nodes in bfloat16: segment min", hubs("min"), edges, "bfloat16"),
        Case("Hub nodes: segment min", hubs("min"), edges),
        Case("DenseNet after relu: mean k2 s2", behind_relu(_HALVING), (16, 56, 56, 128)),
        Case("CBAM after relu: max of channels", behind_relu(whole("max", (3,))), (8, 56, 56, 256)),
        Case("Style transfer: global std", whole("std"), head),
        Case("Weak labels: global logsumexp", whole("logsumexp"), head),
        Case("Climate: mean by area", family.weighted_mean((2, 3), (2,)), (4, 16, 181, 360)),
        Case(
            "Queries after relu: masked mean", behind_relu(padded("mean", "mask")), (1024, 32, 128)
        ),
        Case("Regions: weighted std", segments("std", one_for(50), given=_WEIGHTS), edges),
        Case("Mesh: weighted sum of points", segments("sum", one_for(2), given=_WEIGHTS), points),
        Case("InferSent: padded max", padded("max", "lengths"), tokens),
        Case("Long documents: ragged sum", ragged("sum", one_for(8192)), (65536, 64)),
        Case("PNA: four statistics", ragged("mean+max+min+std", one_for(50)), (100_000, 64)),
        Case("Edge softmax: 8 heads", groups.softmax(one_for(10)), (200_000, 8)),
        Case("ECAPA: attentive mean and std", padded("mean+std", "scores"), tokens),
        Case("Coreference: max of 256 spans", spans("max", 256), (1, 512, 64)),
        Case("Rolling mean: k1000", windows("mean", (1000,)), series),
        Case("Rolling mean with gaps: k100", windows("mean", (100,), given=_MASK), series),
        Case("Rolling std with gaps: k100", windows("std", (100,), given=_MASK), series),
        Case("Rolling median: k1001", windows("median", (1001,)), (1, 20_000, 1)),
        Case("Lagged norm: 2 taps 700 apart", windows("lp", (2,), dilation=700), series),
        Case("Audio: adaptive mean to 7", adaptive("mean", (7,)), (4, 48000, 32), grows=False),
        Case("FPN: roi_align on 4 levels", detections(levels=4), (1, 200, 304, 64)),
        Case("Detectron: adaptive roi_align", detections(sampling_ratio=0), (1, 200, 304, 16)),
        Case("Fast R-CNN: roi_pool with batch_indices", proposals(is_flat=True), (2, 38, 50, 64)),
        Case("Channels first: max k3 s2", planes("max", (3, 3), 2, 1), (8, 64, 112, 112)),
        Case("1,000 channels: mean k4 s4", windows("mean", (4, 4), 4), (4, 32, 32, 1000)),
        Case("Inception v3 in bfloat16: mean k3 s1", _SMOOTH, (2, 35, 35, 288), "bfloat16"),
        Case("Photograph in bytes: median k31", wide_median, photograph, "uint8"),
        Case("Morphology: max over a disk of radius 15", disk, photograph),
        Case("One masked feature: padded max", padded("max", "mask"), (4096, 200, 1)),
        Case("Dilated volume: mean k3", planes("mean", (3, 3, 3), dilation=2), (16, 8, 16, 16, 16)),
    ]
