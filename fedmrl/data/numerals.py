"""Numbers and times as people and spreadsheets write them."""

import re
import warnings
from collections.abc import Iterable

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
    """The mark that most of the cells with only one meaning use, if there are any."""
    votes = [next(iter(found)) for found in map(meanings, cells) if len(found) == 1]
    return max(".,", key=votes.count) if votes else None


def seconds(cells: pd.Series) -> np.ndarray:
    """Dates or times of day as seconds, and NaN for what is neither. Only their differences are used.

    Day and month in the wrong order can only make a gap of a midnight, so that order needs no option.
    """
    cells = cells.str.strip().str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    if ":" in (first := cells.iloc[0])[:3] and first[-1].isdigit() and " " not in first:
        hours = "00:" if first.count(":") == 1 and "." in first else ""  # Excel shows fractions as mm:ss.0
        tail = ":00" if first.count(":") == 1 and not hours else ""
        return pd.to_timedelta(hours + cells + tail, errors="coerce").dt.total_seconds().to_numpy()
    result = np.full(len(cells), np.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        for way in ({"format": "ISO8601"}, {"dayfirst": True}, {"dayfirst": False}, {"format": "mixed"}):
            if (unread := np.isnan(result)).any():
                moments = pd.to_datetime(cells[unread], errors="coerce", utc=True, **way)
                result[unread] = (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return result
