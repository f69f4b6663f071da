import pytest

from recmodels.recommender import LIST_TASKS, PAIR_TASKS
from tests.recmodels.planted import write_planted, write_planted_lists


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    folders = {task: write_planted(tmp_path_factory.mktemp(task), task) for task in PAIR_TASKS}
    return folders | {task: write_planted_lists(tmp_path_factory.mktemp(task), task) for task in LIST_TASKS}
