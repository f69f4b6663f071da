"""BPR-MF: Rendle and others, "BPR: Bayesian Personalized Ranking from Implicit Feedback", UAI 2009."""

from typing import Annotated

from recmodels.models.factorization.mf import MatrixFactorization
from recmodels.recommender import LIST_TASKS
from recmodels.settings import Choice, Dimension, LogUniform
from recmodels.tasks.list_losses import DEFAULT_SOFTMAX_LIMIT, NegativeSettings
from recmodels.training.pair_settings import BY_DENSITY, Shrinkage, StreamingSettings


class BprSettings(NegativeSettings, StreamingSettings):
    """The settings of `bpr`."""

    patience: int = 4
    averaging: float = 2.0
    batch_size: int = 8192
    learning_rate: float = 0.01
    shrinkage: Annotated[Shrinkage, LogUniform(0.2, 30.0)] = BY_DENSITY
    """It is the same L2 penalty as that of `mf`, and -1 follows the density of the data."""
    dimension: Dimension = 64
    """Each user and item has this many latent factors."""
    negatives: int = 16
    popularity_power: Annotated[float, Choice([0.0, 0.25, 0.5])] = 0.0

    def choose_loss(self, n_items: int, max_items_for_softmax: int = DEFAULT_SOFTMAX_LIMIT) -> str:
        return "bpr"


class Bpr(MatrixFactorization):
    """Matrix factorization with item biases, trained to score each of a user's items above sampled ones."""

    tasks = LIST_TASKS
    settings_class = BprSettings
    version = 1
