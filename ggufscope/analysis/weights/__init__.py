"""What `stats` and `tensor` tell of the values."""
