"""What llama.cpp's converter does to a checkpoint, in pieces that records put together."""
