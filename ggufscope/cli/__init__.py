"""The command line: the only code that imports typer, prints or exits."""
