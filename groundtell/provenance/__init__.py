"""Where a result came from, and what may therefore be done with it."""
