"""GMCF's equations as printed, on padded graphs: the oracle for the fast form, and its benchmark's baseline."""

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from recmodels.models.gmcf.model import Gmcf
from recmodels.nn.device import to_device
from recmodels.nn.ragged import gather


class PaddedGraphs(nn.Module):
    def __init__(self, features, side, count):
        super().__init__()
        owner, order = features.tensors[f"{side}_attribute_owner"].sort(stable=True)
        sizes = torch.bincount(owner, minlength=count)
        self.sizes = nn.Buffer(sizes, persistent=False)
        for name in ("attribute", "attribute_weight"):
            graphs = features.tensors[f"{side}_{name}"][order].split(sizes.tolist())
            self.register_buffer(name, pad_sequence(graphs, batch_first=True), persistent=False)

    def forward(self, index, embedding):
        """Return the (rows, nodes, dimension) embeddings and their mask, padded to the batch's largest graph."""
        width = int(self.sizes[index].max())
        weights = gather(self.attribute_weight, index)[:, :width, None]
        present = to_device(weights, torch.arange(width) < self.sizes[index, None])
        return embedding(self.attribute[index, :width]) * weights, present


class LiteralGmcf(Gmcf):
    """Takes only its parameters from Gmcf, so either loads the other's weights."""

    def __init__(self, features, settings):
        super().__init__(features, settings)
        self.user_graphs = PaddedGraphs(features, "user", features.n_users)
        self.item_graphs = PaddedGraphs(features, "item", features.n_items)

    def forward(self, user, item):
        users, items = self.nodes("user", user), self.nodes("item", item)
        output = (self.represent(*users, *items) * self.represent(*items, *users)).sum(dim=1) + self.offset
        if self.follows_authors_code:
            for graphs, index in ((self.user_graphs, user), (self.item_graphs, item)):
                output = output + graphs(index, lambda attribute: self.scalars[attribute, None])[0].sum(dim=(1, 2))
        return output

    def nodes(self, side, index):
        nodes, present = getattr(self, f"{side}_graphs")(index, self.embedding)
        if self.profiles is None:
            return nodes, present
        tagged = self.features.tensors[f"{side}_n_tags"][index, None] > 0
        return torch.cat([nodes, getattr(self.profiles, side)(index)[:, None]], dim=1), torch.cat(
            [present, tagged], dim=1
        )

    def represent(self, u, present, other_u, other_present):
        is_neighbour = present[:, None, :]
        if not self.follows_authors_code:
            is_neighbour = is_neighbour & ~torch.eye(u.shape[1], dtype=torch.bool, device=u.device)
        steps = [(u, present)]
        if self.inner:
            z = self.aggregate(self.interact(self.inner, u, u), is_neighbour)
            steps.append((z, is_neighbour.any(dim=2)))
        if cross := self.inner if self.settings.cross == "shared-mlp" else self.cross:
            steps.append((self.aggregate(self.interact(cross, u, other_u), other_present[:, None, :]), present))
        return self.aggregate(self.fuse(steps), present)

    def interact(self, interaction, u, other_u):
        u_i, u_j = torch.broadcast_tensors(u[:, :, None], other_u[:, None])
        if not hasattr(interaction, "mlp"):
            return u_i * u_j
        return interaction.mlp(u_i * u_j if self.follows_authors_code else torch.cat([u_i, u_j], dim=-1))

    def aggregate(self, vectors, counted):
        sums = (vectors * counted[..., None]).sum(dim=-2)
        return sums / counted.sum(dim=-1, keepdim=True).clamp(min=1) if self.follows_authors_code else sums

    def fuse(self, steps):
        if self.settings.fusing == "sum":
            return sum(step for step, _ in steps)
        if self.settings.fusing == "mlp":
            return self.fusing_mlp(torch.cat([step for step, _ in steps], dim=-1))
        state = torch.zeros_like(steps[0][0])
        for step, is_taken in steps:
            state = (
                self.gru(step.flatten(0, 1), state.flatten(0, 1)).view(state.shape).where(is_taken[..., None], state)
            )
        return state
