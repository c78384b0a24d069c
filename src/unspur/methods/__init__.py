"""The repair methods, each listed in registry.py.

They share task.py for what they are given, network.py and tuning.py for training a network, and heads.py for a head.
"""

ORIGINAL = "original"
"""Stands among a repair's winners when the starting model is kept."""
