"""Tensor data in chunks: decoding, statistics, the scan."""
