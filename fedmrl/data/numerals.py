"""Numbers and times as people and spreadsheets write them."""

import re
import warnings
from collections.abc import Iterable
from itertools import islice

import numpy as np
import pandas as pd

_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+(?:{re.escape(mark)}\d*)?")
    for mark, separators in ((".", ", '\u2019"), (",", ". '\u2019"))
}
_PLAIN = {
    mark: re.compile(rf"[-+]?(?:\d+{re.escape(mark)}?\d*|{re.escape(mark)}\d+)(?:[eE][-+]?\d+)?") for mark in ".,"
}
_TRUTHS = {"true": 1.0, "false": 0.0}


def meanings(text: str) -> dict[str, float]:
    """What `text` is worth under each decimal mark that makes a number of it: `1,234` has two meanings."""
    text = " ".join(text.replace("\u2212", "-").split())
    if text.lower() in _TRUTHS:
        return dict.fromkeys(".,", _TRUTHS[text.lower()])
    found = {}
    for mark in ".,":
        if _PLAIN[mark].fullmatch(text):
            found[mark] = float(text.replace(mark, "."))
        elif _GROUPED[mark].fullmatch(text):
            found[mark] = float(re.sub(rf"[^-\d{mark}]", "", text).replace(mark, "."))
    return found


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the first cells with only one meaning use, if there are any."""
    marked = (meanings(cell) for cell in cells if "." in cell or "," in cell)
    votes = list(islice((next(iter(found)) for found in marked if len(found) == 1), 25))
    return max(".,", key=votes.count) if votes else None


def seconds(cells: pd.Series) -> np.ndarray:
    """Dates or times of day as seconds, and NaN for what is neither.

    Only differences are used, so of day first and month first the right one is that in which time jumps least.
    """
    cells = cells.str.strip().str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    if re.fullmatch(r"\d+:\d\d\.\d+", cells.iloc[0]):  # how Excel shows a time with fractions of a second
        return pd.to_timedelta("00:" + cells, errors="coerce").dt.total_seconds().to_numpy()
    if re.fullmatch(r"\d+:\d\d:\d\d(\.\d+)?", cells.iloc[0]):
        return pd.to_timedelta(cells, errors="coerce").dt.total_seconds().to_numpy()
    found = _moments(cells, format="ISO8601")
    if not np.isnan(found[0]):
        return found
    for way in ({}, {"format": "mixed"}):  # the second is slow, and for cells that differ in form
        orders = [_moments(cells, dayfirst=dayfirst, **way) for dayfirst in (True, False)]
        found = min(orders, key=lambda times: (np.isnan(times).sum(), np.nansum(np.abs(np.diff(times)))))
        if not np.isnan(found).any():
            break
    return found


def _moments(cells: pd.Series, **way: object) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        moments = pd.to_datetime(cells, errors="coerce", utc=True, **way)
    return (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
