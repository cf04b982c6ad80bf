"""What llama.cpp's converter does to a checkpoint, as data."""
