"""A model's keys and tensors, gone through as llama.cpp's loader would."""
