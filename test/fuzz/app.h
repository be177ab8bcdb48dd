/*
 * An application on a live endpoint. Each of its buffers is freed the moment that libfabric says it
 * may be, so AddressSanitizer sees any later use.
 */
#ifndef FUZZ_APP_H
#define FUZZ_APP_H

#include "fuzz/input.h"
#include "fuzz/scenario.h"

#define APP_MOVES 18

/* Opens the endpoint, or the passive one, and registers the regions. */
void app_start(const struct scenario *scenario);

/* Under FI_EP_MSG, each opens the endpoint by the book. */
void app_connect(void);
void app_accept(void);

/* Rejects any request with so much private data, and closes any endpoint. */
void app_reject(uint64_t size);

/* Posts a few receives, if there is an endpoint. */
void app_post_receives(void);

/* Move number `move`, with its details from the input. */
void app_move(unsigned move, struct input *input);

/* Reads the completions. One that is not awaited aborts. */
void app_reap(void);

/* Ends the link and cancels the receives. An operation that is still unfinished aborts. */
void app_finish_all(void);

void app_stop(void);

#endif
