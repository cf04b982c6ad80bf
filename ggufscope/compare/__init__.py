"""Pairing and diffing: two GGUF files, or one and the checkpoint that it was made from."""
