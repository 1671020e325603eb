"""Turning the resources of elastic-jupyter-operator into settings."""
