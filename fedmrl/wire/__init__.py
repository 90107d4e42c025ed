"""The protocol between the aggregator and its devices. docs/protocol.md describes it as a whole."""
