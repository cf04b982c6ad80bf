"""One module per command, turning its result into a document or into JSON."""
