"""Train RecTools' SASRec, in RecTools' environment. `benchmarks.sasrec_speed` runs this.

It reads the training rows from FOLDER. After each epoch it writes the vectors of all users and items there, prints
the seconds that it has trained for as JSON, and waits for a line on its input. The end of its input stops it.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel


def read_clocks():
    return np.array([time.process_time(), time.perf_counter()])


class ReportEpoch(Callback):
    """Hands each epoch's vectors to the benchmark, with the clocks stopped."""

    def __init__(self, folder, dataset, n_items):
        self.folder, self.dataset, self.n_items = folder, dataset, n_items
        self.started = read_clocks()

    def on_train_epoch_end(self, trainer, module):
        spent = read_clocks() - self.started
        module.eval()
        self.write_vectors(module.torch_model, module.data_preparator)
        module.train()
        print(json.dumps({"cpu": spent[0], "wall": spent[1]}), flush=True)
        trainer.should_stop = not sys.stdin.readline()
        self.started = read_clocks() - spent

    @torch.no_grad()
    def write_vectors(self, network, preparator):
        """Write vectors whose dot products rank as `recommend` does, in the order of recmill's indexes."""
        items = network.item_model.get_all_embeddings()
        batches = preparator.get_dataloader_recommend(
            known := preparator.transform_dataset_u2i(self.dataset, self.dataset.user_id_map.external_ids), 512
        )
        users = torch.cat([network.encode_sessions(batch, items)[:, -1] for batch in batches])
        users = users[np.argsort(known.user_id_map.external_ids)]
        if network.similarity_module.distance == "cosine":
            items = torch.nn.functional.normalize(items)
        # An item that RecTools has not trained on keeps a vector of zeros.
        catalogue = torch.zeros(self.n_items, items.shape[1])
        catalogue[preparator.get_known_item_ids().astype(int)] = items[preparator.get_known_items_sorted_internal_ids()]
        np.savez(self.folder / "vectors.npz", users=users.numpy(), items=catalogue.numpy())


def read_dataset(folder):
    with np.load(folder / "train.npz") as rows:
        # The rows are in order of time, and RecTools sorts by a column.
        order = pd.to_datetime(np.arange(len(rows["users"])), unit="s")
        columns = {Columns.User: rows["users"], Columns.Item: rows["items"], Columns.Datetime: order}
        return Dataset.construct(pd.DataFrame(columns | {Columns.Weight: 1.0})), int(rows["n_items"])


def build_model(settings, precision, callback):
    def get_trainer():
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        return Trainer(max_epochs=-1, precision=precision, callbacks=callback, enable_checkpointing=False, **quiet)

    return SASRecModel(**settings, get_trainer_func=get_trainer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", type=json.loads, help="The arguments of SASRecModel, and Lightning's precision.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    seed_everything(arguments.seed, verbose=False)
    precision = arguments.settings.pop("precision", "32-true")
    dataset, n_items = read_dataset(arguments.folder)
    build_model(arguments.settings, precision, ReportEpoch(arguments.folder, dataset, n_items)).fit(dataset)


if __name__ == "__main__":
    main()
