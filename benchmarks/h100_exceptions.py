"""The facts that `benchmarks.h100` lets pass, by the start of a case's name, with reasons."""

_BYTES = ["moved MB", "temporary MB"]
_HUBS = "Large groups get spare totals, so that their sums do not drift."
_GATHERED = ["kernels", *_BYTES], f"{_HUBS} A further pass finds rows past the table's end."
_STAGES = "Each stage stores its result. The plain way is one kernel that reads every tap."
EXCEPTIONS = {
    "Hub nodes: segment sum": (["moved MB"], _HUBS),
    "YOLO SPPF": (["kernels"], "Two kernels do the work. The others make short lists of indices."),
    "Long documents": (["kernels"], _HUBS),
    "Edge softmax": (["kernels"], _HUBS),
    "DLRM": _GATHERED,
    "GCN": _GATHERED,
    "GAT": _GATHERED,
    "ECAPA": (["temporary MB"], "It keeps each group's centre and scale: 6 MB beside 200."),
    "Denoising": (["compile s"], "The sorting network of 49 taps is one very long kernel."),
    "Rolling median": (["kernels"], "A large median makes a pass over its window for each bit."),
    "Photograph in bytes": (["kernels"], "It is a large median too."),
    "Coreference: mean": (["moved MB"], "The plain product does a multiplication for every pair."),
    "SegNet": (["temporary MB"], "The gradient finds again which of colliding values stayed."),
    "Detectron": (["kernels", "open loops"], "The boxes decide how many samples its loops take."),
    "Rolling max": (["moved MB"], _STAGES),
    "Rolling mean": (_BYTES, _STAGES),
    "Rolling std": (
        ["kernels", *_BYTES, "compile s"],
        f"{_STAGES} It also subtracts squares, which loses the digits of data far from zero.",
    ),
    "Lagged norm": (_BYTES, "The backward pass keeps each window's scale and sum."),
    "Morphology": (["compile s"], "The 31 runs and their winners are one long kernel."),
}
