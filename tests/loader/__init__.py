"""Holds the architecture records to llama.cpp's own loader. See docs/loader-agreement.md."""
