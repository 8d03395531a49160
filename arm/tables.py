"""Plain tables of text, for a terminal or for Markdown."""

from dataclasses import dataclass
from typing import Self


def printable(text: str) -> str:
    """Users' and models' text must not steer the terminal: control characters are spelled out."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]

    @classmethod
    def of(cls, rows: list[dict[str, str]]) -> Self:
        return cls(list(rows[0]), [list(row.values()) for row in rows])

    def is_numeric(self, column: int) -> bool:
        cells = (row[column].lstrip("+-[ ") for row in self.rows)
        return all(cell[0].isdigit() for cell in cells if cell)

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def __str__(self) -> str:
        lines = [list(map(printable, line)) for line in [self.header, *self.rows]]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        pads = [str.rjust if self.is_numeric(i) else str.ljust for i in range(len(widths))]
        return "\n".join(
            "  ".join(
                pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)
            ).rstrip()
            for line in lines
        )
