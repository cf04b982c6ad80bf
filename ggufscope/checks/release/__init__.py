"""What needs more than one file: quants of one model, their reference, and their companions."""
