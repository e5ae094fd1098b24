"""Shows what a training run will do with its data, from the real plan and without a model."""
