"""A GGUF's tokenizer and chat templates against a checkpoint's files."""
