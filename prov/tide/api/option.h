/* fi_getopt and fi_setopt, on endpoints of every kind and on their contexts. */
#ifndef TIDE_API_OPTION_H
#define TIDE_API_OPTION_H

#include "api/context.h"
#include "proto/cm/identity.h"

int tide_option_get(fid_t fid, int level, int name, void *value, size_t *size);
int tide_option_set(fid_t fid, int level, int name, const void *value, size_t size);

void tide_limits_init(size_t limits[static TIDE_LIMITS]);

/* FI_OPT_SHARED_MEMORY_PERMITTED. Gives -FI_EOPNOTSUPP if none of `usable` would be left. */
int tide_permit_shm(struct tide_identity *identity, unsigned usable, bool permitted);

#endif
