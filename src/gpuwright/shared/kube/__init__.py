"""Builds, compares and reads Kubernetes objects."""
