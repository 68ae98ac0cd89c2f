"""Many runs from one command: multiruns, searches and sweeps."""
