"""Scores predictions by group, and chooses among candidate heads."""
