"""Clients for the hosts, the cluster and image registries."""
