/* fi_ep_alias: a second handle on an endpoint or a context, with default flags of its own. */
#ifndef TIDE_API_ALIAS_H
#define TIDE_API_ALIAS_H

#include "api/context.h"

/*
 * Opens an alias of `base`. The domain's lock is held, unless `base` is a shared receive context,
 * which can have no aliases.
 */
int tide_alias_open(struct tide_context *base, const struct fi_alias *request);

/* Copies a context's progress, tx_ctx, srx and options to its aliases, under tide_context_lock. */
void tide_aliases_update(struct tide_context *original);

#endif
