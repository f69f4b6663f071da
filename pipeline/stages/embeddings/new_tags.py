"""Embed further profiles of tags, as a finished dataset's own were."""

from collections.abc import Sequence

import polars as pl

from pipeline.config.schema import ITEMS, TAG, TAG_VECTORS, VECTOR
from pipeline.stages.embeddings.new_texts import find_model_folder
from pipeline.stages.embeddings.vectors import Matrix, TagProfiles, pooling_weights, weighted_means
from pipeline.store.artifact import Artifact


def embed_profiles(dataset: Artifact, encoder: str, profiles: Sequence[Sequence[str]], device: str = "cpu") -> Matrix:
    """Return the (profiles, dimension) vectors of lists of tags, with zeros for an empty one.

    Args:
        dataset: The dataset.
        encoder: "bert" or "word2vec". A dataset does not keep the word vectors, so Word2vec skips the tags it lacks.
        profiles: Each profile's distinct tags, sorted.
        device: Where BERT runs.
    """
    if encoder == "word2vec":
        known = pl.read_parquet(dataset.path / TAG_VECTORS[encoder].file, glob=False)
        vectors, rows = known[VECTOR].to_numpy(), {tag: row for row, tag in enumerate(known[TAG])}
        weights = pooling_weights([[rows[tag] for tag in profile if tag in rows] for profile in profiles])
        return weighted_means(lambda used: vectors[used], weights)

    from pipeline.stages.embeddings.bert import collect_texts
    from pipeline.stages.embeddings.bert_encoder import BertEncoder

    settings = dataset.manifest["recipe"]["bert"]
    folder = find_model_folder(dataset, "bert", settings["model"], dataset.manifest["sources"]["bert.model"])
    model = BertEncoder(folder, device, settings["precision"])
    rows = {tag: row for row, tag in enumerate(sorted({tag for profile in profiles for tag in profile}))}
    positions = [[rows[tag] for tag in profile] for profile in profiles]
    texts = collect_texts(TagProfiles(list(rows), {ITEMS: positions}), model, settings["pooling"])
    return weighted_means(
        lambda used: model.encode([texts.distinct[row] for row in used]), texts.profile_weights[ITEMS]
    )
