"""The parts of `benchmarks.networks`."""
