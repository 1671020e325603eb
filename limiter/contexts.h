/* CUDA's contexts. Each one costs a flat amount of the share, and frees what it owned when it ends. */
#pragma once

#include "holdings.h"

/* Find where the calling thread's allocations go, and charge for that context and `bytes`. */
bool reserve_in_context(struct place *place, uint64_t bytes);

/* Wait for the work that this process has queued. Return false at once if a stream is being captured. */
bool contexts_synchronize(void);

/* Count the streams that are being captured into graphs. Synchronising meanwhile would ruin the capture. */
void captures_add(int change);
bool is_any_stream_captured(void);
bool is_captured(void *stream);
