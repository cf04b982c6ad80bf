"""What llama.cpp's converter does to a checkpoint, in the parts that records share."""
