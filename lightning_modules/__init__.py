"""A thin LightningModule per captioner."""
