"""Submitting and following the jobs of the queue."""
