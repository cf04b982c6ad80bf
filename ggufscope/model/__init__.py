"""What a file says: its shards, tensor names, hyperparameters and tokenizer."""
