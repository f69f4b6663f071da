"""The bert stage: a [CLS] vector for each tag, and for each profile in either pooling."""

from typing import Literal

from pipeline.embeddings.bert_encoder import BertEncoder, Tokens
from pipeline.embeddings.vectors import means, read_profiles, write_vectors
from pipeline.progress import log
from pipeline.store.stage import Job, Report


def build(
    job: Job, pooling: Literal["sequence", "mean"], precision: str, device: str, batch_tokens: int | None
) -> Report:
    profiles = read_profiles(job)
    encoder = BertEncoder(job.inputs["bert.model"], device, precision)
    tokens = encoder.tokenize(profiles.tags)

    # Texts are told apart by their tokens, so an uncased encoder sees "Funny" and "funny" once.
    texts: dict[Tokens, int] = {}

    def row_of(text: Tokens) -> int:
        return texts.setdefault(text, len(texts))

    tag_rows = [row_of(encoder.windows([tag])[0][0]) for tag in tokens]

    def parts_of(members: list[int]) -> list[tuple[int, int]]:
        """The texts whose mean a profile is, and the weight of each."""
        if pooling == "mean":
            return [(tag_rows[member], 1) for member in members]
        return [(row_of(text), count) for text, count in encoder.windows([tokens[member] for member in members])]

    parts = {side: [*map(parts_of, members)] for side, members in profiles.members.items()}
    log.info("bert: encoding %s texts on %s in %s", f"{len(texts):,}", encoder.device.type, encoder.precision)
    vectors = encoder.encode(list(texts), batch_tokens)
    of_sides = {
        side: means(vectors, [[row for row, _ in p] for p in of_side], [[count for _, count in p] for p in of_side])
        for side, of_side in parts.items()
    }
    write_vectors(job, "bert", profiles, vectors[tag_rows], of_sides)
    windowed = sum(len(profile) > 1 for of_side in parts.values() for profile in of_side)
    return {
        "bert": {
            "dimension": vectors.shape[1],
            "precision": encoder.precision,
            "texts_encoded": len(texts),
            "tokens_encoded": sum(map(len, texts)),
            "truncated_tags": sum(len(tag) > encoder.max_tokens - 2 for tag in tokens),
            "profiles_in_several_windows": windowed if pooling == "sequence" else 0,
        }
    }
