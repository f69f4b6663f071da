"""RecBole on the atomic files in ./NAME. Prints the seconds of the work, imports aside.

The work is "prepare", or a precision in which to train DeepFM for an epoch. Its validation AUC is then printed first.
"""

import sys
import time

from recbole.config import Config
from recbole.data import create_dataset, data_preparation

work = sys.argv.pop()
COMMON = {"data_path": ".", "use_gpu": False, "show_progress": False, "load_col": None, "state": "ERROR"}

if work == "prepare":
    # As near as it comes to ml-1m-gmcf. It has no stored negatives, so it draws none.
    protocol = {
        "val_interval": {"rating": "(3,inf)"},
        "user_inter_num_interval": "[10,inf)",
        "threshold": {"rating": 4},
        "eval_args": {"split": {"RS": [0.6, 0.2, 0.2]}, "group_by": "user", "order": "RO", "mode": "labeled"},
        "save_dataset": True,
    }
    config = Config("DeepFM", "raw", config_dict=COMMON | protocol)
    started = time.perf_counter()
    data_preparation(config, create_dataset(config))
    print(time.perf_counter() - started)
else:
    import torch
    from recbole.model.context_aware_recommender import DeepFM
    from recbole.trainer import Trainer
    from sklearn.metrics import roc_auc_score

    sizes = {"embedding_size": 64, "mlp_hidden_size": [256], "dropout_prob": 0.0, "train_batch_size": 2048}
    given = {"benchmark_filename": ["train", "valid", "test"], "weight_decay": 1e-5, "learning_rate": 0.005}
    config = Config("DeepFM", "prepared", config_dict=COMMON | sizes | given | {"enable_amp": work == "bfloat16"})
    rows, valid, _ = data_preparation(config, create_dataset(config))
    trainer = Trainer(config, DeepFM(config, rows._dataset))
    started = time.perf_counter()
    trainer._train_epoch(rows, 0)
    seconds, held_out = time.perf_counter() - started, valid._dataset
    with torch.no_grad():
        scores = [trainer.model.eval().predict(held_out[row : row + 4096]) for row in range(0, len(held_out), 4096)]
    print(roc_auc_score(held_out.inter_feat["label"], torch.cat(scores)), seconds)
