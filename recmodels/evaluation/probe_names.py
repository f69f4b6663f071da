"""The names in the cold-item probe's results, for readers that do not import torch."""

CUTOFF = 20
METRICS = NDCG, RECALL = f"ndcg@{CUTOFF}", f"recall@{CUTOFF}"
# TF-IDF after the SVD, before it, and before it with the items' tags added to texts that lack them.
TFIDF_KINDS = TFIDF, TFIDF_TERMS, TFIDF_WITH_TAGS = "tfidf", "tfidf terms", "tfidf terms with tags"
ATTRIBUTES, RANDOM, TOGETHER = "attributes", "random", "all together"
