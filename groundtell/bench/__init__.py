"""Speed, measured beside the literal implementations on random data."""
