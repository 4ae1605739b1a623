"""Bar charts of speed-ups, as SVG."""

from pathlib import Path
from xml.sax.saxutils import escape

LABELS, BARS, ROW = 270, 380, 24
GRID_LABELS, GRID_BARS, GRID_COLUMN = 140, 125, 180


def bar(x: float, y: int, ratio: float, unit: float) -> str:
    return (
        f'<rect x="{x}" y="{y - 13}" width="{ratio * unit:.0f}" height="17" fill="#4a8fd0"/>\n'
        f'<text x="{x + max(ratio, 1) * unit + 6:.0f}" y="{y}">{ratio:.2f}×</text>'
    )


def label(x: int, y: int, text: str) -> str:
    return f'<text x="{x - 8}" y="{y}" text-anchor="end">{escape(text)}</text>'


def dashes(x: float, top: int, bottom: int) -> str:
    return f'<path d="M{x:.0f} {top}V{bottom}" stroke="black" stroke-dasharray="3"/>'


def save(path: Path, title: str, width: int, height: int, parts: list[str]) -> None:
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="20" font-weight="bold">{escape(title)}</text>',
    ]
    path.write_text("\n".join(head + parts) + "</svg>\n", encoding="utf-8")


def draw(path: Path, title: str, ratios: dict[str, float]) -> None:
    """One bar for each ratio, with a line at 1."""
    unit, height = BARS / max(1, *ratios.values()), ROW * (len(ratios) + 2)
    parts = []
    for row, (name, ratio) in enumerate(ratios.items()):
        y = ROW * (row + 2)
        parts += [label(LABELS, y, name), bar(LABELS, y, ratio, unit)]
    parts.append(dashes(LABELS + unit, ROW + 6, height - 14))
    save(path, title, LABELS + BARS + 60, height, parts)


def draw_grid(path: Path, title: str, columns: list[str], rows: dict[str, dict[str, float]]) -> None:
    """A bar wherever a row has a ratio for a column. All have one scale, and each column has a line at 1."""
    unit = GRID_BARS / max([1, *(ratios.get(column, 0) for ratios in rows.values() for column in columns)])
    height = ROW * (len(rows) + 3)
    places = {name: ROW * (row + 3) for row, name in enumerate(rows)}
    parts = [label(GRID_LABELS, y, name) for name, y in places.items()]
    for index, column in enumerate(columns):
        x = GRID_LABELS + index * GRID_COLUMN
        parts.append(f'<text x="{x}" y="{2 * ROW}">{escape(column)}</text>')
        parts += [bar(x, places[name], ratios[column], unit) for name, ratios in rows.items() if column in ratios]
        parts.append(dashes(x + unit, 2 * ROW + 6, height - 14))
    save(path, title, GRID_LABELS + len(columns) * GRID_COLUMN, height, parts)
