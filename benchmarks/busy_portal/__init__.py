"""The portal under load, and the made-up site that its tests use too."""
