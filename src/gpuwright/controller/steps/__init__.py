"""One package for each step. `catalog` lists them in the order in which they run."""
