"""What follows from what a file says."""
