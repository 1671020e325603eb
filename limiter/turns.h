/* Pods with compute ratios take turns on a card. A process launches only in its pod's turn. */
#pragma once

/* Call these around each launch. Within a turn they make no system call. */
void turn_enter(void);
void turn_leave(void);
