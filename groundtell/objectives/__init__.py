"""Losses and likelihoods: one function per equation."""
