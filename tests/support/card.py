"""Whether a test that needs a card may be skipped. card.h does the same for the C tests."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest


def _ask_nvidia_smi(*words: str) -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    return subprocess.run(["nvidia-smi", *words], capture_output=True, text=True, timeout=60, check=False).stdout


# Nothing of the program's is asked, so no fault of its backend can hide a card.
HAS_A_CARD = not os.environ.get("AUTORESEARCH_TEST_CPU_ONLY") and (
    any(Path("/dev").glob("nvidia[0-9]*")) or "GPU 0: " in _ask_nvidia_smi("-L")
)
needs_a_card = pytest.mark.skipif(not HAS_A_CARD, reason="there is no GPU")
# For parametrize. On a machine with a card the second always runs, and so fails if the backend does not load.
BACKENDS = ["cpu", pytest.param("cuda", marks=needs_a_card)]


def skip_without_a_card(lack: str) -> None:
    """For something that a GPU test cannot do without."""
    if HAS_A_CARD:
        pytest.fail(f"this machine has a card, but {lack}")
    pytest.skip(lack)
