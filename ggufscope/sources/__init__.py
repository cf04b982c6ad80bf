"""A name becomes bytes."""
