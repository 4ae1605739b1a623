#!/usr/bin/env python3
"""Writes ir/grid_entries.inc, the codebooks of the IQ formats, from the `gguf` package. Run it with .venv's Python."""

from pathlib import Path
from typing import Any

import numpy as np
from gguf import quants

HEADER = """\
// Written by scripts/write_grids.py. These numbers are part of the GGUF formats, which the ggml authors designed, and
// are taken from their `gguf` package (MIT). ir/grids.h explains them.
"""
GRIDS: dict[str, Any] = {
    "Iq1": quants.IQ1_S,
    "Iq2Xxs": quants.IQ2_XXS,
    "Iq2Xs": quants.IQ2_XS,
    "Iq2S": quants.IQ2_S,
    "Iq3Xxs": quants.IQ3_XXS,
    "Iq3S": quants.IQ3_S,
}
COLUMNS = 120


def declarations(name: str, kind: Any) -> str:
    kind.init_grid()
    letters = np.searchsorted(kind.grid_map, kind.grid.reshape(kind.grid_shape))
    width = letters.shape[1]
    entries = [f"0x{entry:0{width}x}," for entry in (letters << 4 * np.arange(width)).sum(1)]
    each = (COLUMNS - 1) // (len(entries[0]) + 1)
    lines = ["  " + " ".join(entries[first : first + each]) for first in range(0, len(entries), each)]
    alphabet = ", ".join(map(str, kind.grid_map))
    return "\n".join(
        [
            f"constexpr std::array<int8_t, {len(kind.grid_map)}> k{name}Alphabet = {{{alphabet}}};",
            f"constexpr std::array<uint32_t, {len(entries)}> k{name}Entries = {{",
            *lines,
            "};\n",
        ]
    )


if __name__ == "__main__":
    text = "\n".join([HEADER, *(declarations(name, kind) for name, kind in GRIDS.items())])
    (Path(__file__).resolve().parent.parent / "ir/grid_entries.inc").write_text(text)
