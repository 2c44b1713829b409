"""`python -m ssdc` is the `ssdc` command."""

from ssdc.cli import main

if __name__ == "__main__":
    main()
