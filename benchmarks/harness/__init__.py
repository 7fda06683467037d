"""What the benchmarks share: their jobs, their timing and their tables."""
