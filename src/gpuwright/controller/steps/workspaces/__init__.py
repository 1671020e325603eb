"""The `workspaces` step."""
