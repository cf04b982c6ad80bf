"""The reports of `dump`."""
