"""Whole federations on one machine or a cluster, through the same code as the live system."""
