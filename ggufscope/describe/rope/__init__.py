"""How a model encodes position, from its keys to the rotation itself."""
