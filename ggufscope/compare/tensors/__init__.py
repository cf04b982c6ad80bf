"""Two sets of tensors: how far apart they are, and why."""
