"""The split stage assigns each interaction to the training, validation or test set."""
