"""Matrix factorization with DistributedDataParallel, on a dataset of recmill's.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/ddp.py DATASET
"""

import json
import os
import sys

import torch
from torch import distributed, nn
from torch.nn import functional
from torch.utils.data import DataLoader

import recmill


class Factors(nn.Module):
    def __init__(self, n_users: int, n_items: int) -> None:
        super().__init__()
        self.users, self.items = nn.Embedding(n_users, 16), nn.Embedding(n_items, 16)

    def forward(self, user: torch.Tensor, item: torch.Tensor) -> torch.Tensor:
        return (self.users(user) * self.items(item)).mean(dim=1)


def batch_loss(model: nn.Module, batch: dict[str, torch.Tensor], n_items: int) -> torch.Tensor:
    user, item = batch["user_idx"], batch["item_idx"]
    if "label" in batch:
        return functional.binary_cross_entropy_with_logits(model(user, item), batch["label"])
    if "rating" in batch:
        return functional.mse_loss(model(user, item), batch["rating"])
    # A list dataset has only positives, so BPR compares each with a random item.
    positive, negative = model(user.repeat(2), torch.cat([item, torch.randint_like(item, n_items)])).chunk(2)
    return -(batch["weight"] * functional.logsigmoid(positive - negative)).mean()


def main() -> None:
    on_gpu = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if on_gpu else "gloo")

    torch.manual_seed(0)
    dataset = recmill.open_dataset(sys.argv[1])
    batches = dataset.batches("train", batch_size=256, history_length=0)
    loader = DataLoader(batches, batch_size=None, num_workers=2, persistent_workers=True)
    model = nn.parallel.DistributedDataParallel(Factors(dataset.n_users, dataset.n_items).to(device))
    optimiser = torch.optim.Adam(model.parameters(), 0.05)

    for epoch in range(2):
        batches.set_epoch(epoch)
        seen = torch.zeros(dataset.manifest["rows"]["interactions.parquet"], dtype=torch.int64, device=device)
        total = torch.zeros((), device=device)
        for batch in loader:
            batch = {name: column.to(device) for name, column in batch.items()}
            loss = batch_loss(model, batch, dataset.n_items)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            seen.index_add_(0, batch["row_id"], torch.ones_like(batch["row_id"]))
            total += loss.detach() * len(batch["row_id"])
        distributed.all_reduce(seen)
        distributed.all_reduce(total)
        if distributed.get_rank() == 0:
            counts = {"rows": int(seen.count_nonzero()), "most_times": int(seen.max())}
            print(json.dumps({"epoch": epoch, "loss": float(total / seen.sum()), **counts}))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
