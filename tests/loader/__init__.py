"""Checks the architecture records against llama.cpp's loader. See docs/accuracy.md."""
