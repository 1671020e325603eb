"""People, teams, quotas and the rules of the queue. Services use these, so they need no library."""
