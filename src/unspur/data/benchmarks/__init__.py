"""The published benchmarks as they lie on disk. Each reader offers `recognise(path)` and `read(path, columns)`."""
