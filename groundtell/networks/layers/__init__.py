"""The parts that captioners are built from."""
