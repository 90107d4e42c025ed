"""Each method's speed beside its arithmetic."""
