"""The facts that `benchmarks.h100` lets pass, by the start of a case's name, with reasons."""

_SWAPS = "compare-and-swap"
_STRAYS = "A further pass finds the groups that read a row past the end of the table."
EXCEPTIONS = {
    "Hub nodes in bfloat16": ([_SWAPS], "Extremes of bfloat16 have no atomic instruction."),
    "Hub nodes: segment min": ([_SWAPS], "XLA has an atomic max of float32, but no min."),
    "PNA": ([_SWAPS], "Its min is that of the segments above."),
    "DLRM": (["temporary MB"], _STRAYS),
    "GCN": (["moved MB", "temporary MB"], _STRAYS),
    "GAT": (["moved MB", "temporary MB"], _STRAYS),
    "Denoising": (
        ["kernels", "temporary MB", "compile s"],
        "XLA splits the sorting network of 49 taps and its gradient into hundreds of kernels.",
    ),
    "Rolling median": (["kernels"], "A large median makes a pass over its window for each bit."),
    "Photograph in bytes": (["kernels"], "It is a large median too."),
    "Morphology": (["kernels", "compile s"], "A large footprint takes a launch for each tap."),
    "Coreference": (
        ["kernels", "moved MB", "temporary MB", "compile s"],
        "Over 128 spans, or any max of spans, go through stages of segments.",
    ),
    "SegNet": (
        ["temporary MB", "compile s"],
        "It branches at run time, and holds memory for the branch where indices collide.",
    ),
    "Detectron": (["kernels", "open loops"], "The boxes decide how many samples its loops take."),
    "Fast R-CNN": (["open loops"], "With `batch_indices`, it loops as long as the boxes need."),
    "Rolling max": (["moved MB"], "Its gradient goes in stages, and each stores its result."),
    "Rolling std": (
        ["moved MB", "temporary MB"],
        "It merges partial results in stages. The plain way subtracts squares, which is unstable.",
    ),
    "Dilated volume": (["temporary MB"], "Its gradient stores a pass for each axis."),
}
