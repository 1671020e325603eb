"""Creates and manages workspaces, given only a Kubernetes client and `WorkspaceDefaults`."""
