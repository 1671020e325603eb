"""OCI images: their names, their parts, and the cache that holds them."""
