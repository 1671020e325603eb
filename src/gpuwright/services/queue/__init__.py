"""Runs the teams' jobs in a fair order, keeps their logs, and records who used which GPU."""
