"""Exhibits as files, and as one page that needs none of them."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape

from matplotlib.figure import Figure

from simulator.reports.plots import saved
from simulator.reports.tables import Table, one_line

_TYPES = {"csv": "text/csv", "md": "text/markdown", "tex": "text/x-tex", "png": "image/png", "pdf": "application/pdf"}
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>fedmrl report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 68rem; margin: 2rem auto;
  padding: 0 1rem }
h2 { font-size: 1.15rem; margin: 3rem 0 .3rem }
p { color: #555; margin: .3rem 0 .8rem; max-width: 52rem }
a { color: #0060a0; margin-right: .8rem }
nav a { display: block }
img { max-width: 100% }
div { overflow-x: auto }
table { border-collapse: collapse; border-block: 2px solid; margin: .6rem 0; font-size: 14px }
th { border-bottom: 1px solid }
th, td { padding: .15rem .6rem; text-align: right; font-variant-numeric: tabular-nums }
td { white-space: nowrap }
tbody tr:nth-child(even) { background: #f4f4f4 }
.label { text-align: left }
</style>
<h1>fedmrl report</h1>
"""


@dataclass(frozen=True)
class Exhibit:
    name: str
    title: str
    note: str
    table: Table
    figure: Figure | None = None

    def files(self) -> dict[str, bytes]:
        """By ending."""
        caption = one_line(f"{self.title}. {self.note}")
        texts = {"csv": self.table.csv(), "md": self.table.markdown(caption), "tex": self.table.latex(caption)}
        pictures = {kind: saved(self.figure, kind) for kind in ("png", "pdf")} if self.figure else {}
        return {kind: text.encode() for kind, text in texts.items()} | pictures


def files_of(exhibits: Iterable[Exhibit]) -> dict[str, bytes]:
    """By name, with the page last."""
    files, contents, sections = dict[str, bytes](), [], []
    for exhibit in exhibits:
        own, name, title = exhibit.files(), exhibit.name, escape(one_line(exhibit.title))
        files |= {f"{name}.{kind}": content for kind, content in own.items()}
        inline = {kind: f"data:{_TYPES[kind]};base64,{base64.b64encode(own[kind]).decode()}" for kind in own}
        contents.append(f'<a href="#{name}">{title}</a>')
        sections += [f'<h2 id="{name}">{title}</h2>', f"<p>{escape(one_line(exhibit.note))}</p>"]
        if exhibit.figure:
            sections.append(
                f'<img alt="{title}" width="{125 * exhibit.figure.get_figwidth():.0f}" src="{inline.pop("png")}">'
            )
        links = (f'<a download="{name}.{kind}" href="{address}">{name}.{kind}</a>' for kind, address in inline.items())
        sections += [f"<div>{exhibit.table.html()}</div>", f"<p>{''.join(links)}</p>"]
    return files | {"report.html": "\n".join([_HEAD, f"<nav>{''.join(contents)}</nav>", *sections, ""]).encode()}
