"""The types and helpers that steps plan with."""
