"""Measures the records of projectors against the real libmtmd: `python -m tests.projectors`."""
