"""Readers that turn a user's data into samples. They load on first use, so that `--help` and `predict` start fast."""

from typing import TYPE_CHECKING

from fedmrl.lazy import on_first_use

if TYPE_CHECKING:
    from fedmrl.data.arrays import write_npz
    from fedmrl.data.options import ReadOptions
    from fedmrl.data.overview import report
    from fedmrl.data.samples import Dataset, Samples
    from fedmrl.data.sources import describe, locate, read, read_each

__all__ = ["Dataset", "ReadOptions", "Samples", "describe", "locate", "read", "read_each", "report", "write_npz"]
__getattr__ = on_first_use(
    __name__,
    {"Dataset": "samples", "ReadOptions": "options", "Samples": "samples", "report": "overview", "write_npz": "arrays"}
    | dict.fromkeys(["describe", "locate", "read", "read_each"], "sources"),
)
