"""What every comparison of keys, settings and tokenizers has in common."""
