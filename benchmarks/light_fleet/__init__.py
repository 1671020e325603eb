"""The parts of benchmarks/fleet."""
