"""The look of every figure: sized for a page of a paper, and readable in grey and with any colour vision."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from simulator.reports.tables import Spread, one_line

_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "hatch.linewidth": 0.4,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a dollar sign in a user's name is a dollar sign
}
_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")  # Okabe and Ito's
_MARKERS, _DASHES, _HATCHES = "os^Dv", ("-", "--", "-.", ":"), ("", "////", "....", "xxxx")
_PAGE_WIDTH, _COLUMN_WIDTH, _PANEL_HEIGHT = 6.9, 3.3, 1.95
SMOOTHING = 10


def style() -> AbstractContextManager:
    """Figures are both drawn and saved within this."""
    return matplotlib.style.context(["default", _STYLE])


@dataclass(frozen=True)
class Series:
    look: int

    @property
    def colour(self) -> str:
        return _COLOURS[self.look % len(_COLOURS)]

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": _DASHES[self.look % len(_DASHES)]}

    @property
    def bar(self) -> dict[str, Any]:
        return {"facecolor": self.colour, "hatch": _HATCHES[self.look % len(_HATCHES)], "edgecolor": "white"}


class Panels:
    """A grid of plots with one legend. A series looks alike in all of them, and FedMRL alike in all figures."""

    def __init__(self, count: int, columns: int, wide: bool = False) -> None:
        columns = min(columns, count)
        rows, self._width = math.ceil(count / columns), _PAGE_WIDTH if wide or columns > 1 else _COLUMN_WIDTH
        size = (self._width, _PANEL_HEIGHT * (rows + wide / 2) + 0.55)
        self._figure = Figure(figsize=size, layout=ConstrainedLayoutEngine(wspace=0.05, hspace=0.08))
        self._axes = (self._figure.add_subplot(rows, columns, number + 1) for number in range(count))
        self._looks = {"FedMRL": 0}
        self._legend: dict[str, Artist] = {}

    def next(self, title: str, x: str, y: str) -> Axes:
        axes = next(self._axes)
        axes.set(title=one_line(title), xlabel=x, ylabel=y)
        return axes

    def points(self, axes: Axes, name: str, values: Mapping[float, Spread | None]) -> None:
        known = {x: spread for x, spread in sorted(values.items()) if spread}
        series, means = self._series(name), [spread.mean for spread in known.values()]
        [self._legend[name]] = axes.plot(
            list(known), means, marker=_MARKERS[series.look % len(_MARKERS)], **series.line
        )
        for x, spread in known.items():
            _whisker(axes, x, spread, series.colour)

    def curve(self, axes: Axes, name: str, seeds: Sequence[Mapping[int, float | None]], smoothed: bool) -> None:
        """By round. The band is the deviation over seeds. Behind a smoothed curve the rounds show faintly."""
        series, table = self._series(name), pd.DataFrame(list(seeds), dtype=float).T.dropna(how="all")
        if smoothed:
            axes.plot(table.mean(axis=1), color=series.colour, alpha=0.3, linewidth=0.5)
            table = table.rolling(SMOOTHING, center=True).mean().dropna(how="all")
        mean, deviation = table.mean(axis=1), table.std(axis=1)
        [self._legend[name]] = axes.plot(mean, marker="o" if len(mean) == 1 else "", **series.line)
        axes.fill_between(mean.index, mean - deviation, mean + deviation, color=series.colour, alpha=0.2, linewidth=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))

    def bars(self, axes: Axes, groups: Sequence[str], heights: Mapping[str, Sequence[Spread | str]]) -> None:
        """A bar for each series in each group, or words that say why there is none."""
        width = 0.76 / len(heights)
        for position, (name, row) in enumerate(heights.items()):
            series, offset = self._series(name), (position - (len(heights) - 1) / 2) * width
            self._legend[name] = Patch(**series.bar)
            for group, height in enumerate(row):
                if isinstance(height, str):
                    words = axes.text(group + offset, 0.03, height, color=series.colour, fontsize=6.5, rotation=90)
                    words.set(ha="center", va="bottom", transform=axes.get_xaxis_transform())
                else:
                    axes.bar(group + offset, height.mean, width, **series.bar)
                    _whisker(axes, group + offset, height, "black")
        axes.set_xticks(range(len(groups)), groups)
        axes.set_xlim(-0.6, len(groups) - 0.4)

    def gains(self, axes: Axes, gains: np.ndarray) -> None:
        """Sorted, across 0 to 100 percent of the clients."""
        edges = np.linspace(0, 100, len(gains) + 1)
        for part, colour in [(gains.clip(0), _COLOURS[0]), (gains.clip(None, 0), _COLOURS[1])]:
            axes.stairs(part, edges, fill=True, color=colour, linewidth=0)
        axes.axhline(0, color="black", linewidth=0.6)
        axes.set_xlim(0, 100)

    def finished(self, footer: str) -> Figure:
        if self._legend:
            names = [textwrap.fill(one_line(name), 38) for name in self._legend]
            columns = max(1, int(13 * self._width / (min(max(map(len, names)), 38) + 6)))
            self._figure.legend(self._legend.values(), names, loc="outside upper center", ncols=columns)
            self._figure.set_figheight(self._figure.get_figheight() + 0.17 * (math.ceil(len(names) / columns) - 1))
        self._figure.supxlabel(textwrap.fill(footer, int(20 * self._width)), fontsize=6.5, color="0.35")
        return self._figure

    def _series(self, name: str) -> Series:
        return Series(self._looks.setdefault(name, len(self._looks)))


def _whisker(axes: Axes, place: float, spread: Spread, colour: str) -> None:
    if spread.deviation is not None:
        axes.errorbar(place, spread.mean, spread.deviation, color=colour, linewidth=0.7, capsize=1.8, capthick=0.7)


def saved(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=220, metadata={"CreationDate": None} if kind == "pdf" else None)
    return content.getvalue()
