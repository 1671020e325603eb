"""Assemble and cache all that a lab runs, from Debian, conda-forge and PyPI."""
