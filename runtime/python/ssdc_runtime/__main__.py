"""`python -m ssdc_runtime`."""

from ssdc_runtime.cli import main

if __name__ == "__main__":
    main(prog_name="ssdc-runtime")
