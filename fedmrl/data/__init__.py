"""Readers that turn a user's data into samples. They load on first use, so that `--help` and `predict` start fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedmrl.data.arrays import write_npz
    from fedmrl.data.options import ReadOptions
    from fedmrl.data.overview import report
    from fedmrl.data.samples import Dataset, Samples
    from fedmrl.data.sources import describe, locate, read, read_each

__all__ = ["Dataset", "ReadOptions", "Samples", "describe", "locate", "read", "read_each", "report", "write_npz"]
_HOMES = {
    "write_npz": "arrays",
    "report": "overview",
    "ReadOptions": "options",
    "Dataset": "samples",
    "Samples": "samples",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'sources')}"), name)
