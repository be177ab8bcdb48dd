/* Random bytes for incarnations, nonces and tokens. */
#ifndef TIDE_UTIL_RANDOM_H
#define TIDE_UTIL_RANDOM_H

#include "util/base.h"

/* Fills up to 256 bytes. Returns false, and tells the user, if the kernel refuses. */
bool tide_random(void *buffer, size_t size) __attribute__((warn_unused_result));

/* Returns 0 only if the kernel refuses. */
uint64_t tide_random_nonzero(void);

#endif
