"""Bar charts of speed-ups, as SVG."""

from pathlib import Path
from xml.sax.saxutils import escape

LABELS, BARS, ROW = 270, 380, 24


def draw(path: Path, title: str, ratios: dict[str, float]) -> None:
    """One bar for each ratio, with a line at 1."""
    unit, height = BARS / max(1, *ratios.values()), ROW * (len(ratios) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LABELS + BARS + 60}" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="20" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (label, ratio) in enumerate(ratios.items()):
        y = ROW * (row + 2)
        parts += [
            f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LABELS}" y="{y - 13}" width="{ratio * unit:.0f}" height="17" fill="#4a8fd0"/>',
            f'<text x="{LABELS + max(ratio, 1) * unit + 6:.0f}" y="{y}">{ratio:.2f}×</text>',
        ]
    parts.append(
        f'<path d="M{LABELS + unit:.0f} {ROW + 6}V{height - 14}" stroke="black" stroke-dasharray="3"/></svg>\n'
    )
    path.write_text("\n".join(parts), encoding="utf-8")
