"""Carries out plans on the hosts and in the cluster."""
