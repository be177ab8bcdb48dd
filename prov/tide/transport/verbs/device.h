/*
 * One worker's share of an RDMA device: a context of its own, so that the device's events are this
 * worker's alone, the receive queue that all its queue pairs share, and registered memory.
 */
#ifndef TIDE_TRANSPORT_VERBS_DEVICE_H
#define TIDE_TRANSPORT_VERBS_DEVICE_H

#include <infiniband/verbs.h>

#include "progress/progress.h"
#include "transport/pin/cache.h"
#include "util/hash.h"

#define TIDE_VERBS_SEND_MAX (8 * TIDE_KIB) /* and so the size of a receive buffer */
#define TIDE_VERBS_RING_SIZE (128 * TIDE_KIB)
#define TIDE_VERBS_BATCH 32 /* work requests in one post, and completions in one poll */
#define TIDE_VERBS_BANK TIDE_VERBS_BATCH /* a pair's receive buffers, where they are not shared */

/* Our own memory, which the device may read and write, and the peers may not. */
struct tide_pinned {
	struct tide_list member;
	uint8_t *bytes;
	size_t size;
	struct ibv_mr *mr;
};

/* See bank.c. */
struct tide_verbs_bank {
	struct ibv_mr *mr; /* NULL while it is free */
	struct ibv_qp *qp; /* NULL unless that takes buffers */
};

struct tide_verbs_device {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel; /* for every completion queue on the device */
	struct ibv_cq *recv_cq;
	struct ibv_srq *srq;
	struct tide_pinned *buffers;
	uint32_t buffer_count;
	struct tide_verbs_bank *banks;
	uint32_t bank_count; /* 0 if the device has a shared receive queue */
	uint32_t send_depth;
	uint32_t read_depth; /* RDMA reads at once on a pair, each way; part of the send depth */
	uint32_t read_max;
	uint32_t parts_max; /* of the local buffer of a read or write */
	bool fork_safe;	    /* else no buffer of the application's may be registered */
	bool can_export;    /* it is fork-safe, and has type 2 memory windows */
	struct tide_list spare_rings;

	/* These belong to memory.c. */
	struct tide_pin_cache pins;
	struct tide_watch stale_pins;
	uint32_t piece_max;  /* how much of a transfer is registered at once */
	uint32_t access_max; /* the longest grant, and one-sided access */

	/* The rest belongs to iface.c. */
	struct tide_verbs_iface *iface;
	struct tide_list member;
	struct tide_hash queue_pairs;
	struct tide_rx_desc *descs; /* one for each receive buffer */
	size_t users;
	bool armed;
	bool reports_last_wqe; /* it has been seen to */
	const char *broken;    /* why, or NULL */
	struct tide_task loss;
	struct tide_watch completions;
	struct tide_watch events;
};

/* Fills in the depths and abilities from the context. -EOPNOTSUPP if they are too few. */
int tide_verbs_query_limits(struct tide_verbs_device *device);

/* Fills in all but iface.c's part. After a failure it must still be closed. */
int tide_verbs_device_open(struct tide_verbs_device *device, struct ibv_device *hardware);
void tide_verbs_device_close(struct tide_verbs_device *device);

static inline uint8_t *tide_verbs_buffer(const struct tide_verbs_device *device, uint64_t index)
{
	return device->buffers->bytes + index * TIDE_VERBS_SEND_MAX;
}

/* Gives up to TIDE_VERBS_BATCH buffers to the receive queue. */
int tide_verbs_post_buffers(struct tide_verbs_device *device, const uint32_t *indices,
			    size_t count);

/* In bank.c. Fills in the keys of a chain of requests, and gives each to its own pair. */
int tide_verbs_post_to_banks(struct tide_verbs_device *device, struct ibv_recv_wr *requests,
			     size_t count);

/* Asks for one event, when the receive queue next runs low. */
void tide_verbs_watch_buffers(struct tide_verbs_device *device);

/* A link holds a ring only while it uses it. NULL if no more memory can be registered. */
struct tide_pinned *tide_verbs_take_ring(struct tide_verbs_device *device);
void tide_verbs_return_ring(struct tide_verbs_device *device, struct tide_pinned *ring);

/* NULL, with errno set, if the memory cannot be locked. */
struct ibv_mr *tide_verbs_register_own(struct tide_verbs_device *device, void *base, size_t size);

/* Takes the errno of a failure to lock memory, and tells the user if the limit is to blame. */
int tide_verbs_lock_failure(int error);

/* Makes a descriptor of rdma-core's non-blocking, and has a forked child close it. */
void tide_verbs_adopt_fd(int fd);

#endif
