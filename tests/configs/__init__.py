"""Measures `diff` against the logits, on checkpoints with one config field changed."""
