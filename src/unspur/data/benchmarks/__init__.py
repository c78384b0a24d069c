"""The published benchmarks as they lie on disk, a reader for each. search.py finds the one that fits a path."""
