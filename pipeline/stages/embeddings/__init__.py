"""Tag profiles, and their Word2vec and BERT vectors."""
