"""The facts that `benchmarks.h100` lets pass their limits, by the start of a case's name.

Each has a ceiling and a reason. A ceiling is about a tenth above what jax 0.12.1 compiles. For a
compile time, which depends on the machine, it is about three times that.
"""

_HUBS = "Large groups get spare totals, so that their sums do not drift."
_GATHERED = f"{_HUBS} So do the rows that the gradient is added to."
_STAGES = "Each stage stores its result. The plain way is one kernel that reads every tap."
_LARGE_MEDIAN = "A large median makes a pass over its window for each bit."
EXCEPTIONS: dict[str, tuple[dict[str, float], str]] = {
    "Hub nodes: segment sum": ({"moved MB": 1420}, _HUBS),
    "YOLO SPPF": ({"kernels": 31}, "Two kernels do the work. The others list indices."),
    "Edge softmax": ({"kernels": 30}, _HUBS),
    "DLRM": ({"kernels": 45, "moved MB": 3500}, _GATHERED),
    "GCN": ({"moved MB": 1980, "temporary MB": 112}, _GATHERED),
    "GAT": ({"kernels": 41, "moved MB": 3330, "temporary MB": 238}, _GATHERED),
    "ECAPA": ({"temporary MB": 8.3}, "It keeps each group's centre and scale, beside 200 MB."),
    "Regions": (
        {"kernels": 51, "moved MB": 5120, "temporary MB": 84},
        f"{_HUBS} It also finds each group's extremes, so that no square overflows.",
    ),
    "Mesh": ({"moved MB": 1290, "temporary MB": 71}, f"{_HUBS} Here ids are a third of the bytes."),
    "Denoising": ({"compile s": 30}, "The sorting network of 49 taps is one very long kernel."),
    "Rolling median": ({"kernels": 9500}, _LARGE_MEDIAN),
    "Photograph in bytes": ({"kernels": 8900}, _LARGE_MEDIAN),
    "Coreference: mean": ({"moved MB": 585}, "The plain product multiplies every pair."),
    "SegNet": ({"temporary MB": 452}, "The gradient finds again which of colliding values stayed."),
    "Detectron": (
        {"kernels": 97, "open loops": 2},
        "The boxes decide how many samples its loops take.",
    ),
    "Rolling max": ({"moved MB": 246}, _STAGES),
    "Rolling mean: k1000": ({"moved MB": 705, "temporary MB": 29}, _STAGES),
    "Rolling mean with gaps": ({"moved MB": 388}, _STAGES),
    "Rolling std": (
        {"kernels": 41, "moved MB": 2560, "temporary MB": 285, "compile s": 18},
        f"{_STAGES} It also subtracts squares, which loses the digits of data far from zero.",
    ),
    "Lagged norm": (
        {"moved MB": 199, "temporary MB": 50},
        "The backward pass keeps each window's scale and sum.",
    ),
    "Morphology": ({"compile s": 15}, "The 31 runs and their winners are one long kernel."),
    "A graph's messages": (
        {"moved MB": 940},
        "The result is copied apart from the spare totals, which are then added to it in place.",
    ),
    "Bags": ({"kernels": 20}, "Twelve of them turn offsets into ids. The plain way takes 14."),
}
