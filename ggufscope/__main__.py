"""Entry point for `python -m ggufscope`."""

from ggufscope.cli.main import main

if __name__ == "__main__":
    main()
