"""What a model needs in memory."""
