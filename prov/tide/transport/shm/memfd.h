/* Memory shared through sealed memfds, which have no name and go with their last user. */
#ifndef TIDE_TRANSPORT_SHM_MEMFD_H
#define TIDE_TRANSPORT_SHM_MEMFD_H

#include "util/base.h"

/* Returns the descriptor of `size` zeroed bytes, mapped at *memory. */
int tide_memfd_create(const char *name, size_t size, void **memory);

/* Maps a peer's memory, if the peer can no longer shrink it under us. Leaves `fd` open. */
int tide_memfd_map(int fd, size_t size, void **memory);

/* NULL is left alone. */
void tide_memfd_unmap(void *memory, size_t size);

/*
 * Gives back the pages that start in the range, in every process that maps them. The range must
 * reach to the end of its mapping.
 */
void tide_memfd_discard(void *memory, size_t size);

#endif
