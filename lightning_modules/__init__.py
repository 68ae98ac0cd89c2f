"""A thin LightningModule per captioner. Each builds on these, in this order:

evaluated.py   validation, testing and prediction
trained.py     the training step, the optimiser and the checkpoint
captioner.py   builds the network, and adds the losses that a config names
"""
