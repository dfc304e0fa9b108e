"""Draws the window tables as times relative to jaxpool's."""

import matplotlib.figure

from benchmarks.windows import Table

MARKS = {
    "Flax": ("o", "tab:red"),
    "PyTorch": ("s", "tab:orange"),
    "OpenVINO": ("D", "tab:blue"),
    "onnxruntime": ("^", "tab:purple"),
    "xla": ("x", "tab:green"),
    "limit": ("|", "black"),
}
LABELS = {"xla": 'jaxpool "xla"', "limit": "memory limit"}


def draw(forward: Table, both: Table, path: str) -> None:
    figure = matplotlib.figure.Figure(figsize=(11, 1.6 + 0.33 * len(forward)), layout="constrained")
    plots, names = figure.subplots(1, 2, sharey=True), list(forward)
    for plot, table, title in zip(
        plots, (forward, both), ("Forward", "With backward"), strict=True
    ):
        for peer, (marker, colour) in MARKS.items():
            rows = {name: row[peer] / row["jaxpool"] for name, row in table.items() if peer in row}
            places = [names.index(name) for name in rows]
            plot.scatter(
                rows.values(), places, marker=marker, c=colour, label=LABELS.get(peer, peer)
            )
        plot.axvline(1, color="grey")
        plot.set(
            xscale="log", title=title, xlabel="time / jaxpool's time (right: jaxpool is faster)"
        )
        plot.xaxis.set_major_formatter("{x:g}")
        plot.grid(axis="y", alpha=0.3)
    plots[0].set_yticks(range(len(names)), names)
    plots[0].invert_yaxis()
    figure.legend(
        *plots[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(MARKS)
    )
    figure.savefig(path, dpi=90)
