"""The recorded runs behind docs/paper.md, and a control for them."""
