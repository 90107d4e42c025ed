"""A device that takes part in a federation."""
