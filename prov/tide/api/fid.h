/* What all of the provider's objects have in common. */
#ifndef TIDE_API_FID_H
#define TIDE_API_FID_H

#include "api/ops.h"
#include "compat/ofi.h"

/* Whether queues and counters can be waited on in that way. */
int tide_wait_obj_check(enum fi_wait_obj wait_obj);

/* FI_GETWAIT and FI_GETWAITOBJ. `fd` is negative where there is none. */
int tide_wait_control(int command, void *argument, enum fi_wait_obj wait_obj, int fd);

/* Gives an error entry's data to the caller: in its buffer if it brought one, else in `ours`. */
void tide_give_err_data(void **err_data, size_t *err_data_size, void *ours, size_t size);

const char *tide_strerror(int error, char *buffer, size_t size);

#endif
