"""The samples, one module for each family. See ../sample.py."""
