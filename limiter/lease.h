/* On an on-demand node, a container may use its share only while it has a lease on it. */
#pragma once

/* Wait for the lease. Return a connection that keeps it until it is closed, or -1 if the wait took too long. */
int lease_wait(void);
