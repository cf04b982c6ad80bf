"""Chat templates: parsing, static analysis, rendering and comparing."""
