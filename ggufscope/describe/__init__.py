"""What follows from a file, one subject for each command, with its report."""
