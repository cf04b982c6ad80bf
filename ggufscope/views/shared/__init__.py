"""Parts of several reports."""
