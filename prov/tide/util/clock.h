/* The monotonic clock. */
#ifndef TIDE_UTIL_CLOCK_H
#define TIDE_UTIL_CLOCK_H

#include "util/base.h"

uint64_t tide_now_ns(void);
uint64_t tide_now_ms(void);

/* Deadlines from and to timeouts in poll's form, where a negative one means never. */
uint64_t tide_deadline_after(int timeout_ms);
int tide_timeout_until(uint64_t deadline);

#endif
