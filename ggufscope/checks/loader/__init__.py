"""Validates the keys and tensors of a model as the loader of llama.cpp does."""
