"""The training update: the packed step, its loss and optimizer, and the trainer."""
