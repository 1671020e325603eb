"""Bundles for closed networks: what an inventory needs, collecting it, and installing from it."""
