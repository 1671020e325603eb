"""Runs in a workspace's pod. It brings its own Python and C library, so it works in any image."""
