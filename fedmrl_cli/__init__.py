"""The `fedmrl` command."""
