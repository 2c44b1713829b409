"""scripts/test-gpu, as far as it goes without a GPU."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/test-gpu"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "there is no usable GPU"), (["--gather", "three"], "three, and must be like 3.12")],
)
def test_it_fails_and_says_why(arguments, message):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run([SCRIPT, *arguments], env=hidden, capture_output=True, text=True)
    assert result.returncode == 1
    assert message in result.stderr
