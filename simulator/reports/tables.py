"""One table in four notations. In each, a user's text stays text."""

import csv
import html
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

PLUS_MINUS = "\N{PLUS-MINUS SIGN}"

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", PLUS_MINUS: r"$\pm$"}
_LATEX |= {sign: "\\" + sign for sign in "&%$#_{}"} | {sign: f"{{{sign}}}" for sign in "[]*"}
_ROWS_A_PAGE = 36


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None
    """The sample standard deviation over seeds, where there are several."""

    @classmethod
    def of(cls, values: Sequence[float | None]) -> "Spread | None":
        """Nothing unless every seed has a value: a mean over the lucky ones would flatter."""
        known = [value for value in values if value is not None]
        if not known or len(known) < len(values):
            return None
        return cls(fmean(known), stdev(known) if len(known) > 1 else None)

    def __str__(self) -> str:
        numbers = [self.mean] if self.deviation is None else [self.mean, self.deviation]
        return f" {PLUS_MINUS} ".join(f"{number:,.{2 if abs(self.mean) < 1000 else 0}f}" for number in numbers)


Value = str | int | Spread | None


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Value]]
    labels: int
    """How many columns name a row. They are aligned to the left, and the rest to the right."""

    def csv(self) -> str:
        """A mean and its deviation are two plain numbers, in columns of their own."""
        columns: list[list[object]] = []
        for title, *values in zip(self.header, *self.rows, strict=True):
            columns.append([title, *(each.mean if isinstance(each, Spread) else _inert(each) for each in values)])
            if any(isinstance(each, Spread) and each.deviation is not None for each in values):
                columns.append([f"{title} sd", *(getattr(each, "deviation", None) for each in values)])
        content = io.StringIO()
        csv.writer(content).writerows(zip(*columns, strict=True))
        return content.getvalue()

    def markdown(self, caption: str) -> str:
        header, *rows = ([_markdown(cell) for cell in row] for row in self._cells())
        rule = ["---" if column < self.labels else "---:" for column in range(len(header))]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows)) + f"\n{_markdown(caption)}\n"

    def latex(self, caption: str) -> str:
        """A table that is wider than the page shrinks to fit it. One that is longer goes on in another float."""
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in self._cells())
        alignment = "l" * self.labels + "r" * (len(self.header) - self.labels)
        lines = [r"% Needs \usepackage{booktabs,graphicx}."]
        for first in range(0, len(rows), _ROWS_A_PAGE):
            lines += [r"\begin{table*}", r"\centering\small"]
            lines += [r"\emph{Continued}\par\smallskip" if first else rf"\caption{{{_latex(caption)}}}"]
            lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
            lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule"]
            lines += [*rows[first : first + _ROWS_A_PAGE], r"\bottomrule", r"\end{tabular}}", r"\end{table*}"]
        return "\n".join(lines) + "\n"

    def html(self) -> str:
        def line(row: list[str], tag: str) -> str:
            kinds = [' class="label"' if column < self.labels else "" for column in range(len(row))]
            cells = (f"<{tag}{kind}>{html.escape(cell)}</{tag}>" for kind, cell in zip(kinds, row, strict=True))
            return f"<tr>{''.join(cells)}</tr>\n"

        header, *rows = self._cells()
        body = "".join(line(row, "td") for row in rows)
        return f"<table><thead>{line(header, 'th')}</thead><tbody>{body}</tbody></table>"

    def _cells(self) -> list[list[str]]:
        return [["" if value is None else one_line(str(value)) for value in row] for row in (self.header, *self.rows)]


def one_line(text: str) -> str:
    """With line breaks, control codes and a file name's undecodable bytes spelled out."""
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)


def _inert(value: str | int | None) -> str | int | None:
    """A spreadsheet would run what begins like a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + one_line(value)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)


def _latex(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in text)
