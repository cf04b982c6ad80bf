"""The reports of `rope`."""
