"""The smoke tests: real workloads, in stages, so that a failure names its layer."""
