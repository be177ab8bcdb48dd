/*
 * An application on a live endpoint. Each of its buffers is freed the moment that libfabric says it
 * may be, so AddressSanitizer sees any later use.
 */
#ifndef FUZZ_APP_H
#define FUZZ_APP_H

#include "fuzz/input.h"

#define APP_MOVES 16

/* Opens the endpoint, registers the regions and posts a few receives. */
void app_start(uint8_t options);

/* Move number `move`, with its details from the input. */
void app_move(unsigned move, struct input *input);

/* Reads the completions. One that is not awaited aborts. */
void app_reap(void);

/* Resets the peer and cancels the receives. An operation that is still unfinished aborts. */
void app_finish_all(void);

void app_stop(void);

#endif
