"""What `dump` and `ls` tell of a model: its summary, and its tensors in groups."""
