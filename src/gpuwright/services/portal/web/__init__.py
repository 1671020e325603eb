"""The portal's routes."""
