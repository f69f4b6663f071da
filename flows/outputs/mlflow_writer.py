"""A script that reads a run as JSON on standard input, and logs it to MLflow. It imports nothing of recmill's."""

import json
import os
import sys
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

DEFAULT_EXPERIMENT = "recmill"


def find_experiment(client: MlflowClient) -> str:
    """Return the id of the experiment that MLflow's own variables name, and create it if need be."""
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
    if not name and (experiment_id := os.environ.get("MLFLOW_EXPERIMENT_ID")):
        return experiment_id
    name = name or DEFAULT_EXPERIMENT
    if not (experiment := client.get_experiment_by_name(name)):
        try:
            return str(client.create_experiment(name))
        except MlflowException:
            # Another run may have created it at the same moment.
            if not (experiment := client.get_experiment_by_name(name)):
                raise
    return str(experiment.experiment_id)


def log_run(
    client: MlflowClient, experiment: str, run: dict[str, Any], started: int, ended: int, parent: str | None = None
) -> str:
    """Log a run and its children, and return its id. The times are in milliseconds."""
    tags = run["tags"] | ({"mlflow.parentRunId": parent} if parent else {})
    run_id: str = client.create_run(experiment, started, tags, run["name"]).info.run_id
    client.log_batch(
        run_id,
        metrics=[Metric(name, value, ended, 0) for name, value in run["metrics"].items()],
        params=[Param(name, value) for name, value in run["params"].items()],
        synchronous=True,
    )
    for child in run["children"]:
        log_run(client, experiment, child, started, ended, run_id)
    client.set_terminated(run_id, run["status"], ended)
    return run_id


def main() -> None:
    """Print the run's id as the last line, or else the cause of the failure."""
    try:
        client = MlflowClient()
        print(log_run(client, find_experiment(client), **json.load(sys.stdin)))
    except Exception as error:
        print(" ".join(str(error).split()))
        sys.exit(1)


if __name__ == "__main__":
    main()
