"""The records. Each module lists its own in SPECS, and `architectures.index` lists them all."""
