"""A Hugging Face checkpoint, and what its GGUF should hold."""
