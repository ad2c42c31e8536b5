"""Drives real Shoal processes, for the tests, the soak and the benchmarks."""
