"""Replay a list of pods on a list of nodes, with the extender's own policy and no cluster."""
