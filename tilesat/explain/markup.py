"""The pieces of HTML that pages and notebook views are made of. Text is escaped here."""

from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path

from tilesat.explain.tables import Rows, cell, columns, heading

MOST_LINES = 5000  # of a listing
_OPEN_LINES = 70  # the rest is folded away


def fragment(parts: Iterable[str]) -> str:
    """With its style, which reaches nothing outside it."""
    style = Path(__file__).with_name("page.css").read_text("utf-8")
    return "\n".join([f'<style>\n{style}</style><div class="tilesat">', *parts, "</div>"])


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>" if text else ""


def row(items: Iterable[str]) -> str:
    return f'<div class="row">{"".join(items)}</div>'


def details(summary: str, content: str) -> str:
    return f"<details><summary>{escape(summary)}</summary>{content}</details>" if content else ""


def table(rows: Rows) -> str:
    styles = {name: ' class="number"' * is_number for name, is_number in columns(rows).items()}
    head = "".join(f"<th{style}>{escape(heading(name))}</th>" for name, style in styles.items())
    body = "".join(
        "<tr>"
        + "".join(
            f"<td{style}>{escape(cell(row.get(name)))}</td>" for name, style in styles.items()
        )
        + "</tr>"
        for row in rows
    )
    return f'<div class="scroll"><table><tr>{head}</tr>{body}</table></div>' if rows else ""


def listing(
    text: str, marks: Mapping[int, str] = {}, changed: str = "", has_ids: bool = False
) -> str:
    """Numbered lines, which wrap. `changed` is the style of a line that has that mark."""
    lines, shown = text.rstrip("\n").split("\n"), []
    for number, line in enumerate(lines[:MOST_LINES], 1):
        style = {"changed": changed, "hoisted": "hoisted"}.get(marks.get(number, ""), "")
        id, indent = f' id="line-{number}"' * has_ids, min(len(line) - len(line.lstrip()), 40)
        code = f'<span style="padding-left: {indent + 4}ch">{escape(line.lstrip())}</span>'
        shown.append(f'<div class="{style}"{id} data-line="{number}">{code}</div>')
    if len(lines) > MOST_LINES:
        shown.append(paragraph(f"… and {len(lines) - MOST_LINES:,} lines that are not shown"))
    rest = details(f"{len(lines) - _OPEN_LINES:,} more lines", "".join(shown[_OPEN_LINES:]))
    return f'<div class="listing">{"".join(shown[:_OPEN_LINES])}{rest}</div>'
