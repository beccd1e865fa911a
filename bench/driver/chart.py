"""Draws how many times Flink's speed Tidemill reaches in each job, as SVG."""

import math
from collections.abc import Iterator
from html import escape

from .flink import BACKENDS
from .jobs import JOBS
from .report import ratio_text
from .results import Results

WIDTH = 880
ROW_HEIGHT = 26
TOP = 64
BOTTOM = 34
PEER_X = 276
BARS_X = 384
BARS_WIDTH = 330
TICKS_MAX = 8

# The chart brings its own ground, since an image cannot know the colour of the page.
GROUND, INK, GRID = "#ffffff", "#1f2328", "#d8dee4"
FASTER, SLOWER = "#0969da", "#cf222e"


def svg(results: Results) -> str:
    bars = results.comparisons()
    longest = max([1.0, *(ratio for _, _, ratio in bars)])
    step = math.ceil(longest / TICKS_MAX)
    ticks = range(0, math.ceil(longest / step) * step + 1, step)
    scale = BARS_WIDTH / ticks[-1]
    floor = TOP + len(bars) * ROW_HEIGHT

    title = "Tidemill's speed, in times Flink's"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{floor + BOTTOM}" '
        f'viewBox="0 0 {WIDTH} {floor + BOTTOM}" font-family="sans-serif" font-size="13">',
        f"<title>{title}</title>",
        f'<rect width="100%" height="100%" rx="6" fill="{GROUND}"/>',
        _text(16, 26, title, style='font-size="16" font-weight="bold"'),
        _text(16, 46, " The dashed line is Flink's own speed."),
    ]
    for tick in ticks:
        parts.append(_upright(BARS_X + tick * scale, TOP, floor, GRID))
        parts.append(_text(BARS_X + tick * scale, floor + 18, tick, style='text-anchor="middle"'))
    for row, (job, peer, ratio) in enumerate(bars):
        parts += _bar(TOP + row * ROW_HEIGHT, job, peer, ratio, scale)
    parts.append(_upright(BARS_X + scale, TOP, floor, INK, 'stroke-dasharray="3 3"'))
    return "\n".join([*parts, "</svg>\n"])


def _bar(top: int, job: str, peer: str, ratio: float, scale: float) -> Iterator[str]:
    colour = FASTER if ratio >= 1 else SLOWER
    label = ratio_text(ratio) + ("" if ratio >= 1 else ", slower than Flink")
    baseline = top + 18
    yield _text(16, baseline, JOBS[job].title)
    yield _text(PEER_X, baseline, BACKENDS[peer])
    width = ratio * scale
    yield f'<rect x="{BARS_X}" y="{top + 6}" width="{width:.1f}" height="14" fill="{colour}"/>'
    yield _text(BARS_X + BARS_WIDTH + 14, baseline, label, colour)


def _text(x: float, y: float, text: object, colour: str = INK, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" fill="{colour}" {style}>{escape(str(text))}</text>'


def _upright(x: float, top: int, bottom: int, colour: str, style: str = "") -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{colour}" {style}/>'
