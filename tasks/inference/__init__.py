"""What the tasks that use a trained model share."""
