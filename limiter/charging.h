/* The steps that every allocation shares: charge first, then call the driver, then record or refund. */
#pragma once

#include "driver.h"
#include "holdings.h"

/* Charge for memory that the driver is about to allocate. If that is refused, say why, once for each process.
 * NO_CARD passes, so that the driver gives its own error. */
bool reserve(int card, uint64_t bytes);

/* Record what the driver allocated, or refund it if `result` is an error. Return `result`. */
int conclude(int result, enum kind kind, const uint64_t *key, struct place place, uint64_t bytes);

/* Return `result`, after releasing what the driver has freed. */
int released(int result, enum kind kind, uint64_t key);

/* Return NO_CARD for the host's memory. */
int card_of_location(struct location location);

/* A product that stops at the largest number. */
uint64_t times(uint64_t a, uint64_t b);
