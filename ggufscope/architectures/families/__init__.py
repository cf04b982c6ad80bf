"""One module for each family of architectures; each lists its records in SPECS."""
