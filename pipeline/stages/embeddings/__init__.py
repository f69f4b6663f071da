"""The embedding stages collect tag profiles, and encode them with Word2vec and BERT."""
