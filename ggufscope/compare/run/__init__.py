"""`diff --run`: runs a GGUF in llama.cpp beside its reference, and compares the outputs."""
