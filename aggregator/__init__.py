"""The round coordinator, its store, its HTTP API and the embedded broker."""
