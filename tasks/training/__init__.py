"""What a training run and an evaluation are made of."""
