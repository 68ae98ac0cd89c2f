"""The synthetic demo set, drawn from a seed."""
