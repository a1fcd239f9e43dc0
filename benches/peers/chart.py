"""The two rates as an SVG bar chart."""

from xml.sax.saxutils import escape

from contender import Figures
from page import number

WIDTH, LEFT, RIGHT, TOP, ROW, BAR = 760, 175, 60, 84, 36, 13
SERIES = {"rate": ("delivered", 1.0), "read_rate": ("delivered, and read by the loop", 0.5)}
# The chart has its own background, since a page's theme can differ from the system's.
STYLE = """
svg { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, "DejaVu Sans", sans-serif }
text { fill: #1f2328 } .paper { fill: #ffffff } .ours { fill: #0969da } .peer { fill: #59636e }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .paper { fill: #0d1117 } .ours { fill: #4493f8 } .peer { fill: #9198a1 }
}
"""


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, kind: str, opacity: float) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{BAR}" class="{kind}" opacity="{opacity}"/>'


def chart(loaders: list[Figures]) -> str:
    title, height = "Millions of tokens a second", TOP + ROW * len(loaders) + 8
    scale = (WIDTH - LEFT - RIGHT) / max(loader.median(rate) for loader in loaders for rate in SERIES)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" role="img">',
        f"<title>{escape(title)}</title><style>{STYLE}</style>",
        f'<rect width="{WIDTH}" height="{height}" rx="6" class="paper"/>',
        text(16, 28, title, 'font-size="16" font-weight="600"'),
        text(
            16, 47, "Shuffled int64 batches of [32, 1024] from a warm cache, each loader at its best settings"
        ),
    ]
    for index, (label, opacity) in enumerate(SERIES.values()):
        x = LEFT + 110 * index
        parts += [bar(x, 59, BAR, "ours", opacity), text(x + BAR + 6, 70, label)]
    for row, loader in enumerate(sorted(loaders, key=lambda loader: -loader.median("rate"))):
        top, kind = TOP + ROW * row, "ours" if loader.name.startswith("tokenfeed") else "peer"
        parts.append(text(LEFT - 10, top + BAR + 5, loader.about["title"], 'text-anchor="end"'))
        for index, (rate, (_, opacity)) in enumerate(SERIES.items()):
            y, value = top + (BAR + 1) * index, loader.median(rate)
            parts.append(bar(LEFT, y, value * scale, kind, opacity))
            parts.append(text(LEFT + value * scale + 6, y + BAR - 2, number(value / 1e6), 'font-size="12"'))
    return "\n".join([*parts, "</svg>\n"])
