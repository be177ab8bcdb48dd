/* A user of the extension. user.c is compiled once on each revision of the header. */
#ifndef ABI_USER_H
#define ABI_USER_H

#include <rdma/fi_endpoint.h>

#define UNTOUCHED 0x5a5a5a5a5a5a5a5aULL

/* A constant, an offset or a size that revision 2 fixed. */
struct fact {
	const char *name;
	uint64_t value;
};

struct user {
	unsigned revision;
	size_t table_size;
	const struct fact *facts; /* up to one without a name */

	/* Puts a struct fi_tide_purged at the start of `words`, and leaves the rest alone. */
	int (*purge)(struct fid_ep *ep, fi_addr_t addr, uint64_t *words);
	int (*epoch)(struct fid_ep *ep, fi_addr_t addr, uint64_t *epoch);
	int (*reset)(struct fid_ep *ep, fi_addr_t addr);
	int (*ask_for_notices)(struct fid_ep *ep);
};

extern const struct user user_of_revision_2, user_of_revision_3;

#endif
