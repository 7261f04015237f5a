"""Draws ratios as bars, and speeds as curves. The axes are logarithmic, so that a loss is as long as an equal win."""

import itertools
import math
from dataclasses import dataclass
from html import escape

from rows import Row

WIDTH, LINE, TOP = 760, 22, 58
LABELS_END, AXIS_START, AXIS_END, VALUES_END = 200, 220, 690, 745
AHEAD, BEHIND, INK, GRID = "#2b7bba", "#d9622b", "#24292f", "#d8dee4"
CURVE_COLOURS = (AHEAD, BEHIND, "#2f9e63", "#8a5fbf", "#b8930f")


@dataclass(frozen=True)
class Bar:
    name: str
    ratio: float
    row: Row


def text(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-weight="{weight}">{escape(words)}</text>'


def upright(x: float, top: float, bottom: float, colour: str, width: int = 1) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{colour}" stroke-width="{width}"/>'


def opening(height: int, title: str) -> list[str]:
    return [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}"'
        f' font-family="sans-serif" font-size="13" fill="{INK}">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(12, 22, title),
    ]


def draw(groups: dict[str, list[Bar]]) -> str:
    powers = [math.log2(value) for bars in groups.values() for bar in bars for value in (bar.ratio, bar.row.floor or 1)]
    low, high = min(math.floor(min(powers)), -1), max(math.ceil(max(powers)), 1)
    height = TOP + LINE * sum(len(bars) + 1 for bars in groups.values()) + LINE // 2

    def place(ratio: float) -> float:
        return AXIS_START + (math.log2(ratio) - low) / (high - low) * (AXIS_END - AXIS_START)

    parts = opening(height, "The fastest peer's time over tenon's. Right of 1, tenon is ahead; a tick marks the floor.")
    for power in range(low, high + 1):
        parts += [upright(place(2**power), TOP, height - 6, GRID if power else INK), text(place(2**power), TOP - 6, f"{2**power:g}", "middle")]
    y = TOP
    for title, bars in groups.items():
        parts.append(text(12, y + 16, title, weight="bold"))
        for bar in bars:
            y += LINE
            left, right = sorted((place(1), place(bar.ratio)))
            parts += [
                text(LABELS_END, y + 15, bar.name, "end"),
                f'<rect x="{left:.1f}" y="{y + 4}" width="{right - left:.1f}" height="14" fill="{AHEAD if bar.ratio >= 1 else BEHIND}"/>',
                text(VALUES_END, y + 15, f"{bar.ratio:.2f}", "end"),
            ]
            if bar.row.floor and not bar.row.pooled:
                parts.append(upright(place(bar.row.floor), y + 2, y + 20, INK, 3))
        y += LINE
    return "\n".join([*parts, "</svg>\n"])


def draw_curves(curves: dict[str, dict[int, float]]) -> str:
    """Each curve gives a speed, as a multiple of one thread's, for some numbers of threads."""
    height, left, right, top, bottom = 400, 50, 520, 44, 356
    most = max(max(speeds) for speeds in curves.values())

    def place(threads: float, speed: float) -> tuple[float, float]:
        return left + math.log(threads, most) * (right - left), bottom - math.log(speed, most) * (bottom - top)

    def line(points: list[tuple[float, float]], colour: str, style: str) -> str:
        return f'<polyline points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in points)}" fill="none" stroke="{colour}" {style}/>'

    parts = opening(height, "Speed, as a multiple of one thread's. The dashed line is perfect scaling.")
    parts.append(text((left + right) / 2, height - 8, "threads", "middle"))
    for count in sorted({threads for speeds in curves.values() for threads in speeds}):
        x, y = place(count, count)
        parts += [upright(x, top, bottom, GRID), text(x, bottom + 18, str(count), "middle")]
        parts += [line([(left, y), (right, y)], GRID, ""), text(left - 8, y + 4, str(count), "end")]
    parts.append(line([place(1, 1), place(most, most)], INK, 'stroke-dasharray="4 4"'))
    fastest_first = sorted(curves.items(), key=lambda curve: -curve[1][max(curve[1])])
    for position, ((name, speeds), colour) in enumerate(zip(fastest_first, itertools.cycle(CURVE_COLOURS))):
        y = top + LINE * position + 6
        parts += [
            line([place(*point) for point in sorted(speeds.items())], colour, 'stroke-width="2"'),
            line([(right + 20, y), (right + 44, y)], colour, 'stroke-width="2"'),
            text(right + 52, y + 4, f"{name}: {speeds[max(speeds)]:.1f}"),
        ]
    return "\n".join([*parts, "</svg>\n"])
