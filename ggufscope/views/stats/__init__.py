"""The reports of `stats`."""
