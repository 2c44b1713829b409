"""The time from starting a command to the first byte of its answer.

python benchmarks/startup.py .venv/bin/ssdc-runtime BUNDLE
"""

import argparse
import statistics
import subprocess
import time


def first_byte_seconds(command: list[str]) -> float:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout
        first = process.stdout.read(1)
        seconds = time.perf_counter() - start
        errors = process.communicate()[1]
    if process.returncode or not first:
        raise SystemExit(errors.decode(errors="replace"))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("bundle")
    parser.add_argument("--runs", type=int, default=7)
    given = parser.parse_args()
    command = [given.program, "run", given.bundle, "Why is the sky blue?", "--max-tokens", "4"]
    first, *rest = (first_byte_seconds(command) for _ in range(1 + given.runs))
    print(f"first run {first:.2f} s")  # which may read the files for their checksums
    print(f"then a median of {statistics.median(rest):.2f} s ({min(rest):.2f} to {max(rest):.2f})")


if __name__ == "__main__":
    main()
