"""The `cluster` step: from hosts with only an OS to Nodes that are ready."""
