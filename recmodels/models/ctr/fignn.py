"""Fi-GNN: Li and others, "Modeling Feature Interactions via Graph Neural Networks for CTR Prediction", CIKM 2019."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from recmodels.data.dataset import Features
from recmodels.models.ctr.autoint import FIELD_GAIN, AttentionSettings, InteractingLayer
from recmodels.models.ctr.fields import FieldEmbeddings
from recmodels.models.pairs import PairRecommender
from recmodels.nn.gru import SplitGruCell


class FiGnn(PairRecommender):
    """Passes messages on the complete graph of a row's fields, and updates each field's state with a GRU."""

    settings_class = AttentionSettings

    def __init__(self, features: Features, settings: AttentionSettings) -> None:
        super().__init__(features, settings)
        self.fields = FieldEmbeddings(features, settings)
        count, dimension, self.rounds = self.fields.count, settings.dimension, settings.rounds
        self.attention = InteractingLayer(settings)
        # An edge's logit is linear in its two ends: one term for the receiver, and one for the sender.
        self.edge = nn.Linear(dimension, 2, bias=False)
        # Each field has its own matrices, so that an edge's transformation is the product of two.
        self.outgoing = nn.Parameter(torch.randn(count, dimension, dimension) / dimension**0.5)
        self.incoming = nn.Parameter(torch.randn(count, dimension, dimension) / dimension**0.5)
        self.message_bias = nn.Parameter(torch.zeros(dimension))
        self.update = SplitGruCell(dimension, dimension)
        # The two outputs are a field's score and its attention weight.
        self.scoring = nn.Linear(dimension, 2)
        self.no_loops = nn.Buffer(torch.eye(count) * -1e4, persistent=False)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        initial = state = self.attention(FIELD_GAIN * self.fields(user, item))
        receiver, sender = self.edge(initial).unbind(dim=2)
        adjacency = (leaky_relu(receiver[:, :, None] + sender[:, None]) + self.no_loops).softmax(dim=2)
        for _ in range(self.rounds):
            sent = torch.einsum("rfd,fde->rfe", state, self.outgoing)
            messages = torch.einsum("rfd,fde->rfe", adjacency @ sent, self.incoming) + self.message_bias
            state = (
                self.update.step(self.update.input_gates(messages), self.update.hidden_gates(state), state) + initial
            )
        score, attention = self.scoring(state).unbind(dim=2)
        return self.to_scores((score * attention.sigmoid()).sum(dim=1))
