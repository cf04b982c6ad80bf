"""Checks of a file against another: a companion against its model, a quant against its source."""
