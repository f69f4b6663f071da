import pytest

from tests.recmodels.planted import write_planted


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    return {task: write_planted(tmp_path_factory.mktemp(task), task) for task in ("labels", "ratings")}
