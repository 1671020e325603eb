"""Read-only findings about hosts and the cluster, each with evidence and a fix."""
