"""Spreads work over a machine's cores, and over the processes that torchrun starts."""
