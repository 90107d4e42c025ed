"""Whole federations on one machine or a cluster, through the same code as the live system."""

from simulator.clients import load_client
from simulator.folder import is_run
from simulator.partitions import partition
from simulator.rounds import simulate
from simulator.settings import Settings

__all__ = ["Settings", "is_run", "load_client", "partition", "simulate"]
