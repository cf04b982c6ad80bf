"""The command line: the only code that imports typer, prints or exits."""

import gc

# Start-up makes many objects and no garbage, and searching them for cycles is a tenth of a `dump`.
# It is set here to cover the import of typer too. The library never imports this package.
gc.set_threshold(100_000)
