/* Memory pools and graph memory. The driver keeps freed memory in them, so its own figure is what is charged. */
#pragma once

#include <stdbool.h>

/* Read the driver's figures again: for graph memory, or for that and every pool. */
void graphs_settle(void);
void pools_settle(void);

/* Give back what pools and graphs keep unused. Return false if there was nothing to try. */
bool pools_trim(void);
