import csv
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from simulator.reports.tables import PLUS_MINUS, Spread, Table

NAME = "=1+<b>a_b|$x$ & 5%\n[\\end]"
TABLE = Table(["Method", "Accuracy"], [[NAME, Spread.of([1, 2, 3])], ["FD", Spread.of([-4.5])], ["FML", None]], 1)
LARGE = Table([f"Column {n}" for n in range(12)], [[f"row{n}", *[Spread.of([1, 2])] * 11] for n in range(100)], 1)


def test_a_spread_is_the_sample_deviation_and_needs_every_seed():
    assert str(Spread.of([50, 52, 54])) == f"52.00 {PLUS_MINUS} 2.00"
    assert Spread.of([50, None]) is None


def test_csv_has_plain_numbers_and_no_formula():
    assert list(csv.reader(TABLE.csv().splitlines())) == [
        ["Method", "Accuracy", "Accuracy sd"],
        ["'=1+<b>a_b|$x$ & 5%\\n[\\end]", "2.0", "1.0"],
        ["FD", "-4.5", ""],
        ["FML", "", ""],
    ]


def test_markdown_renders_a_name_as_it_is():
    page = MarkdownIt("commonmark").enable("table").render(TABLE.markdown("A note."))
    assert "<td>=1+&lt;b&gt;a_b|$x$ &amp; 5%\\n[\\end]</td>" in page
    assert page.count("<tr>") == 4


def test_latex_escapes_every_sign_that_it_would_obey():
    name = r"=1+\textless{}b\textgreater{}a\_b\textbar{}\$x\$ \& 5\%\textbackslash{}n{[}\textbackslash{}end{]}"
    assert rf"{name} & 2.00 $\pm$ 1.00 \\" in TABLE.latex("100% sure").splitlines()
    assert r"\caption{100\% sure}" in TABLE.latex("100% sure")


def test_a_long_latex_table_keeps_each_row_once_and_repeats_its_header():
    starts = [line.split(" & ")[0] for line in LARGE.latex("A note.").splitlines() if " & " in line]
    assert [start for start in starts if start != "Column 0"] == [row[0] for row in LARGE.rows]
    assert starts.count("Column 0") == 3


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_tables_of_any_size_compile_and_fit_the_page(tmp_path):
    long = Table(["Method"], [["FD"]] * 100, 1)
    body = "".join(table.latex("A long note. " * 40) for table in (TABLE, LARGE, long))
    page = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}" + f"\n{body}" + r"\end{document}"
    (tmp_path / "page.tex").write_text(page)
    log = subprocess.check_output(["pdflatex", "-interaction=nonstopmode", "page.tex"], cwd=tmp_path, text=True)
    assert "Overfull" not in log
    assert "too large" not in log
