"""Finds and runs the programs of the user's llama.cpp."""
