/* Registered memory, and the checks that stand between a peer and it. */
#ifndef TIDE_PROTO_CORE_MR_H
#define TIDE_PROTO_CORE_MR_H

#include "proto/core/limits.h"
#include "proto/core/peer.h"

/* The peers that may reach a region under FI_AV_AUTH_KEY. */
struct tide_mr_scope {
	struct tide_keyring keyring; /* without keys, any peer may */
	struct tide_addr only;	     /* the one peer, unless its family is 0 */
};

/*
 * A domain's regions, by key. Where the domain can have several workers, the mutex guards the
 * table, and is taken after a worker's lock. Otherwise the one worker's lock does, and RMA is
 * spared it.
 */
struct tide_mr_table {
	struct tide_hash by_key;
	bool shared;
	pthread_mutex_t mutex;
	struct tide_regions allocated; /* it has a mutex of its own */
};

/* A memory region. While it is in the MR table only `writes` changes, under every worker's lock. */
struct tide_mr {
	struct tide_hash_node by_key;
	uint64_t key;
	uint8_t *base;
	size_t size;
	uint64_t first_address; /* what peers call its first byte */
	uint64_t access;
	struct tide_cntr *writes;
	struct tide_mr_scope scope;
	struct tide_region region; /* its size is 0 unless it is in the table's `allocated` */
};

/* A range of a region, as a request names it. Little-endian. */
struct tide_rma_iov {
	uint64_t address;
	uint64_t size;
	uint64_t key;
};

/*
 * The `tag` of a TIDE_FRAME_WRITE, READ or ATOMIC, whose payload starts with the ranges. A count of
 * 0 marks the *short form*, in which an access to a word fits one line of a ring: it has one range,
 * with its size here, and the rest in a struct tide_rma_start.
 */
union tide_rma_form {
	struct {
		uint8_t rma_iov_count;
		uint8_t kind; /* enum tide_atomic_class */
		uint8_t op;
		uint8_t datatype;
		uint32_t size;
	};
	uint64_t tag;
};

/* The short form's tag, built as one word: loading it after stores to its fields would stall. */
static inline uint64_t tide_rma_short_form(uint8_t kind, uint8_t op, uint8_t datatype,
					   uint32_t size)
{
	return (uint64_t) size << 32 | (uint32_t) datatype << 24 | (uint32_t) op << 16 |
	       (uint32_t) kind << 8;
}

struct tide_rma_start {
	uint64_t address;
	uint64_t key;
};

/* The regions that one request touches. */
struct tide_mr_set {
	size_t count;
	struct tide_mr *of_iov[TIDE_IOV_MAX];
};

void tide_mr_table_init(struct tide_mr_table *table, bool shared);
void tide_mr_table_destroy(struct tide_mr_table *table);

/* Gives -FI_ENOKEY if the key is taken. */
int tide_mr_add(struct tide_mr_table *table, struct tide_mr *mr);

/*
 * Hides the region from new requests. It must stay allocated until tide_purge_mr has visited each
 * worker, since a worker uses what it has found for as long as it holds its lock.
 */
void tide_mr_remove(struct tide_mr_table *table, struct tide_mr *mr);

/* Finds the region that a range lies in, or NULL unless one allows that peer all of `access`. */
struct tide_mr *tide_mr_resolve_range(struct tide_worker *worker, const struct tide_peer *peer,
				      struct tide_rma_iov range, uint64_t access, void **memory);

/* The same for several. Returns false unless every range is allowed. */
bool tide_mr_resolve(struct tide_worker *worker, const struct tide_peer *peer,
		     const struct tide_rma_iov *rma_iov, size_t count, uint64_t access,
		     struct tide_mr_set *mrs, struct tide_buffer *memory);

/* A peer's key names a region as surely as its descriptor does. This is the first range's. */
static inline const void *tide_mr_set_desc(const struct tide_mr_set *mrs)
{
	return mrs->count ? &mrs->of_iov[0]->region : NULL;
}

static inline bool tide_mr_set_includes(const struct tide_mr_set *mrs, const struct tide_mr *mr)
{
	for (size_t i = 0; i < mrs->count; i++) {
		if (mrs->of_iov[i] == mr)
			return true;
	}
	return false;
}

#endif
