"""How a quant was made: its label, its importance matrix, and the command that repeats it."""
