"""GMCF's equations as printed, on padded graphs: the oracle for the fast form, and its benchmark's baseline."""

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from recmodels.attribute.gmcf import Gmcf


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
        """Padded only as far as the batch's largest graph."""
        width = int(self.sizes[index].max())
        present = torch.arange(width, device=index.device) < self.sizes[index, None]
        nodes = embedding(self.attribute[index, :width]) * self.attribute_weight[index, :width, None]
        return nodes, present


class LiteralGmcf(Gmcf):
    """Takes only its parameters from Gmcf, so either loads the other's weights."""

    def __init__(self, features, settings):
        super().__init__(features, settings)
        self.user_graphs = PaddedGraphs(features, "user", features.n_users)
        self.item_graphs = PaddedGraphs(features, "item", features.n_items)

    def forward(self, user, item):
        users, items = self.user_graphs(user, self.embedding), self.item_graphs(item, self.embedding)
        return (self.represent(*users, *items) * self.represent(*items, *users)).sum(dim=1) + self.offset

    def represent(self, u, present, other_u, other_present):
        width = u.shape[1]
        u_i, u_j = u[:, :, None].expand(-1, -1, width, -1), u[:, None].expand(-1, width, -1, -1)
        z_ij = self.pair_out(torch.relu(self.pair_in(torch.cat([u_i, u_j], dim=-1))))
        is_neighbour = present[:, None, :] & ~torch.eye(width, dtype=torch.bool, device=u.device)
        z = (z_ij * is_neighbour[..., None]).sum(dim=2)
        s_ij = u[:, :, None] * other_u[:, None]
        s = (s_ij * other_present[:, None, :, None]).sum(dim=2)
        state = None
        for step in (u, z, s):
            state = self.fuse(step.flatten(0, 1), state)
        return (state.view(u.shape) * present[..., None]).sum(dim=1)
