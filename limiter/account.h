/* How much of its share the container uses, over all its processes.
 *
 * A process's use of a card is the length of its read lock on the file `account`, in KiB, at an offset made from the
 * card and its PID. Nothing is written, nobody waits for a lock, and the kernel drops a lock when its process ends.
 */
#pragma once

#include <stdint.h>

enum charge { CHARGED, OVER_SHARE, NO_LEASE };

/* Add to this process's use, if the share allows it. On demand, this may wait for a lease. */
enum charge account_charge(int card, uint64_t bytes);

/* Change this process's use without a check, to what the driver has already done. */
void account_correct(int card, int64_t bytes);

uint64_t account_used(int card);
