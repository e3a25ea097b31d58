"""Draws divergence against file size, from the figures that the benchmark `quality` writes.

usage: ./dev bench quality && python3 bench/quality_chart.py < build/bench/quality.json > docs/quality.svg
"""

import json
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

WIDTH, LEFT, TOP, GAP, PANEL_HEIGHT, PITCH = 860, 66, 108, 14, 180, 248
GREY, BLUE, ORANGE, FAINT = "#6e7781", "#1f6feb", "#d1600a", "#e4e8ec"
BOLD, CENTRED = 'font-weight="bold"', 'font-size="11" text-anchor="middle"'


class Series(NamedTuple):
    label: str
    tool: str
    kinds: tuple[str, ...]
    color: str
    marker: str
    """An SVG path, relative to the point."""


class Point(NamedTuple):
    megabytes: float
    divergence: float
    error: float
    mix: str


PEER = Series("llama-quantize with llama-imatrix", "llama-quantize", ("types", "fit"), GREY, "m-3.5,-3.5h7v7h-7z")
SERIES = [
    PEER,
    Series("tensorferry --calibration", "tensorferry", ("types",), BLUE, "m-4,0a4,4 0 1 0 8,0a4,4 0 1 0 -8,0z"),
    Series("tensorferry --calibration --fit", "tensorferry", ("fit",), ORANGE, "m0,-5l5,5l-5,5l-5,-5z"),
]


def points_of(model: Any, series: Series, text: str) -> list[Point]:
    files = {c["mix"]: c[series.tool] for c in model["comparisons"].values() if c["kind"] in series.kinds}
    figures = {mix: file["divergence"][text] for mix, file in files.items()}
    return sorted(Point(files[mix]["bytes"] / 1e6, f["mean"], f["standard_error"], mix) for mix, f in figures.items())


def label(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>'


def path(steps: str, stroke: str = "none", fill: str = "none") -> str:
    return f'<path d="{steps}" stroke="{stroke}" fill="{fill}"/>'


@dataclass
class Panel:
    """A panel's place on the page, and the ranges of its axes."""

    left: float
    top: float
    width: float
    sizes: tuple[float, float]
    divergences: tuple[float, float]

    def x(self, megabytes: float) -> float:
        low, high = self.sizes
        return self.left + self.width * (megabytes - low) / (high - low)

    def y(self, divergence: float) -> float:
        low, high = self.divergences
        return self.top + PANEL_HEIGHT * math.log(high / max(divergence, low)) / math.log(high / low)

    def place(self, point: Point) -> str:
        return f"{self.x(point.megabytes):.1f},{self.y(point.divergence):.1f}"

    def axes(self) -> Iterator[str]:
        for tick in (digit * 10.0**power for power in range(-6, 2) for digit in (1, 2, 5)):
            if self.divergences[0] <= tick <= self.divergences[1]:
                yield path(f"M{self.left:.1f},{self.y(tick):.1f}h{self.width:.1f}", FAINT)
                if self.left == LEFT:
                    yield label(LEFT - 5, self.y(tick) + 4, f"{tick:g}", 'font-size="11" text-anchor="end"')
        low, high = self.sizes
        step = next(s for power in range(-3, 6) for d in (1, 2, 5) if high - low <= 6 * (s := d * 10.0**power))
        for size in (i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1)):
            yield path(f"M{self.x(size):.1f},{self.top}v{PANEL_HEIGHT}", FAINT)
            yield label(self.x(size), self.top + PANEL_HEIGHT + 14, f"{size:g}", CENTRED)
        yield path(f"M{self.left:.1f},{self.top}h{self.width:.1f}v{PANEL_HEIGHT}h{-self.width:.1f}z", "#afb8c1")

    def curve(self, series: Series, points: list[Point]) -> Iterator[str]:
        """The line leaves out Q4_0, which is of an older family than the other mixes."""
        if joined := [self.place(point) for point in points if point.mix != "Q4_0"]:
            yield path("M" + "L".join(joined), series.color)
        for point in points:
            top, bottom = self.y(point.divergence + point.error), self.y(point.divergence - point.error)
            yield path(f"M{self.x(point.megabytes):.1f},{top:.1f}V{bottom:.1f}", series.color)
            yield path(f"M{self.place(point)}{series.marker}", fill=series.color)

    def names(self, points: list[Point]) -> Iterator[str]:
        """Writes each mix's name above and to the right of its point, and higher if another name is there."""
        taken: list[tuple[float, float]] = []
        for point in sorted(points, key=lambda point: point.divergence):
            x, y = self.x(point.megabytes) - 2, self.y(point.divergence) - 7
            y = min([y, *(other_y - 11 for other_x, other_y in taken if abs(other_x - x) < 46)])
            taken.append((x, y))
            yield label(x, y, point.mix, f'font-size="10" fill="{GREY}"')


def row(name: str, model: Any, top: int) -> Iterator[str]:
    """Draws a model's panels, one for each text, with the same axes."""
    texts = list(model["tokens"])
    points = [point for text in texts for series in SERIES for point in points_of(model, series, text)]
    smallest, largest = min(p.megabytes for p in points), max(p.megabytes for p in points)
    margin = max(largest - smallest, 0.02 * largest) / 10
    lowest, highest = min(p.divergence for p in points), max(p.divergence for p in points)
    divergences = lowest / 1.3, highest * 1.2 * (highest / lowest) ** 0.13
    width = (WIDTH - LEFT) / len(texts) - GAP
    turned = f'{CENTRED} transform="translate(17 {top + PANEL_HEIGHT / 2}) rotate(-90)"'
    yield label(0, 0, "KL divergence", turned)
    for column, text in enumerate(texts):
        panel = Panel(
            LEFT + column * (width + GAP), top, width, (smallest - margin, largest + 2.4 * margin), divergences
        )
        yield label(panel.left, top - 7, f"{name}, {text}", BOLD)
        yield label(panel.left + width / 2, top + PANEL_HEIGHT + 29, "File size, MB", CENTRED)
        yield from panel.axes()
        for series in SERIES:
            yield from panel.curve(series, points_of(model, series, text))
        yield from panel.names(points_of(model, PEER, text))


def chart(models: dict[str, Any]) -> Iterator[str]:
    box = f"0 0 {WIDTH} {TOP + PITCH * len(models) - 26}"
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{box}" font-family="sans-serif" font-size="13">'
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield label(10, 24, "Divergence from the unquantized model, against file size. Lower is better.", BOLD)
    yield label(10, 43, "Only small models were measured. The scale is logarithmic, and bars show the standard error.")
    for index, series in enumerate(SERIES):
        yield path(f"M{16 + 270 * index},64{series.marker}", fill=series.color)
        yield label(27 + 270 * index, 68, series.label)
    for index, (name, model) in enumerate(models.items()):
        yield from row(name, model, TOP + PITCH * index)
    yield "</svg>"


if __name__ == "__main__":
    print("\n".join(chart(json.load(sys.stdin))))
