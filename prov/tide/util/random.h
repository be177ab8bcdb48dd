/* Random bytes for incarnations, nonces and tokens. */
#ifndef TIDE_UTIL_RANDOM_H
#define TIDE_UTIL_RANDOM_H

#include "util/base.h"

void tide_random(void *buffer, size_t size);
uint64_t tide_random_nonzero(void);

#endif
