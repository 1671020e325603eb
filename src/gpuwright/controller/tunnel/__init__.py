"""Connects the operator's machine to a workspace."""
