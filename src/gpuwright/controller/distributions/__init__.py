"""What differs between Kubernetes distributions. `catalog` lists them."""
