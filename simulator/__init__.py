"""Whole federations on one machine or a cluster, through the same code as the live system."""

from typing import TYPE_CHECKING

from fedmrl.lazy import on_first_use
from simulator.clients import load_client
from simulator.folder import is_run
from simulator.partitions import partition
from simulator.rounds import simulate
from simulator.settings import Settings

if TYPE_CHECKING:
    from simulator.paper.running import reproduce
    from simulator.reports.writing import report

__all__ = ["Settings", "is_run", "load_client", "partition", "report", "reproduce", "simulate"]
__getattr__ = on_first_use(__name__, {"reproduce": "paper.running", "report": "reports.writing"})
