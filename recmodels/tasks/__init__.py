"""The kinds of problem that a model can solve. A new task is a subclass of Task and an entry in TASKS."""

from recmodels.errors import ModelError
from recmodels.tasks.labels import LabelsTask
from recmodels.tasks.lists import NextItemTask, RankingTask
from recmodels.tasks.ratings import RatingsTask
from recmodels.tasks.task import Task

__all__ = ["TASKS", "Task", "find_task"]

TASKS: dict[str, Task] = {task.name: task for task in (LabelsTask(), RatingsTask(), RankingTask(), NextItemTask())}


def find_task(name: str) -> Task:
    """Return the task that a dataset or model folder names."""
    if name not in TASKS:
        raise ModelError(f'This recmill does not know the task "{name}".\nUpgrade recmill.')
    return TASKS[name]
