"""One module for each family of architectures; each lists its specs in SPECS."""
