"""Keys, tensors and constraints of the mechanisms that several families share."""
