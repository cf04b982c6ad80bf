"""Chat templates: what their text shows and, on request, the prompts that they give."""
