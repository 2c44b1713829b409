"""The Python backend of release 17d28c5, which stands for one that a user wrote then."""

import runpy
from pathlib import Path

PROGRAMS = Path(__file__).parents[1] / "releases/17d28c5/programs"
UsersBackend = runpy.run_path(str(PROGRAMS / "backend.py"))["OnnxRuntimeBackend"]
