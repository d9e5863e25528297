import os
from functools import cache
from pathlib import Path

import pytest

# Triton reads it on import. Without a GPU, its interpreter runs the same kernels in NumPy.
if not Path("/dev/nvidiactl").exists():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tiny import save_model

    return cache(lambda family: save_model(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(autouse=True)
def driver():
    """Unlike all other tests, these may see the machine's GPU."""
