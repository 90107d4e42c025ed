"""Secure aggregation (Bonawitz et al. 2017, eprint 2017/281), in its variant for a server that follows the protocol.

`Member` and `Collector` are its two sides, with bytes in and bytes out. `Grid` makes whole numbers of updates.
"""

MOST_MEMBERS = 256
"""A position is one byte, and each member's work grows with their number."""
