"""The one training loop, and what feeds and steps it."""
