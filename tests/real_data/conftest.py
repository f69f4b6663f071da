import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder that CONTRIBUTING.md describes."""
    if not os.environ.get("RECMILL_TEST_DATA"):
        pytest.skip("RECMILL_TEST_DATA is not set")
    return Path(os.environ["RECMILL_TEST_DATA"])
