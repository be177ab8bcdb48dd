/*
 * What the parts of the RDMA transport share. The worker's lock guards all of it.
 *
 * An ordinary send carries the stream's next bytes. A long zero-copy segment is *exported* instead:
 * a memory window opens it to remote reads, and a send with immediate data carries its rkey
 * descriptor. The receiver then gets the bytes with an RDMA read.
 */
#ifndef TIDE_TRANSPORT_VERBS_QP_H
#define TIDE_TRANSPORT_VERBS_QP_H

#include <assert.h>
#include <errno.h>

#include <rdma/rdma_cma.h>

#include "transport/path.h"
#include "transport/stream/stream.h"
#include "transport/verbs/device.h"
#include "transport/verbs/verbs.h"

/* Exported memory is locked, and this much of it fits the usual limit. */
#define TIDE_VERBS_WINDOW (4 * TIDE_MIB)

/* Our half of a path. */
struct tide_verbs_terms {
	uint64_t token;		  /* the other side presents it in its request or reply */
	struct tide_addr address; /* where the accepting side listens */
};
_Static_assert(sizeof(struct tide_verbs_terms) <= TIDE_PATH_INFO_SIZE, "a handshake carries it");

/* What becomes of a stream whose queue pair has failed. */
enum tide_verbs_recovery {
	TIDE_VERBS_RESUMES,    /* it hangs up, and the link finds another path */
	TIDE_VERBS_HANDS_OVER, /* it goes on over the socket */
	TIDE_VERBS_ENDS	       /* it ends; so every byte is copied, since revoking fails the pair */
};

/* Exists while the worker has a queue pair, or is making one. */
struct tide_verbs_iface {
	struct tide_iface *all;
	struct rdma_event_channel *cm_channel;
	struct tide_watch cm_events;
	struct tide_poller poller;
	struct tide_list devices;
	struct tide_list pairs;
	struct tide_list awaiting; /* pairs that have asked for a completion */
	struct tide_list readable;
};

struct tide_rkey_desc {
	uint64_t address;
	uint32_t key;
	uint32_t size;
};
_Static_assert(sizeof(struct tide_rkey_desc) == 16, "the wire format is fixed");

/* What is unread of one received send: in its receive buffer, or in a copy that follows this. */
struct tide_rx_desc {
	struct tide_list member;
	const uint8_t *bytes;	    /* NULL if the bytes are still in the sender's memory */
	struct tide_rkey_desc rest; /* the size of what is unread and, if it is remote, where */
	size_t heap_size;	    /* 0 in a receive buffer */
	bool held; /* its receive buffer is posted again only once it has been read */
};

/* Work requests and ring bytes are counted from the start, and the counts wrap. */
struct tide_verbs_sending {
	struct ibv_cq *cq;
	bool armed;
	uint32_t inline_max;
	uint32_t read_depth; /* the lesser of the two devices' */
	uint32_t posted, signalled, finished;
	struct tide_pinned *ring; /* registered memory that sends are copied into */
	uint32_t ring_filled, ring_freed;
	struct tide_list exports;
	uint64_t copy_until; /* the end of the last segment that could not be registered */
};

/* The RDMA read for the first receive descriptor: into the final buffer, or else into a ring. */
struct tide_rdma_read {
	uint32_t size; /* 0 while there is none */
	bool complete;
	struct ibv_mr *mr;
	struct tide_pinned *ring;
};

struct tide_verbs_receiving {
	struct tide_list descs;
	size_t unread;
	size_t heap_size;
	bool closed; /* what comes from now on is dropped */
	struct tide_rdma_read rdma_read;
};

/* All that either side ever writes to the socket while the queue pair is the carrier. */
struct tide_verbs_close_msg {
	uint64_t received;
	uint64_t hands_over; /* else the sender has let go of the path */
};

struct tide_verbs {
	struct tide_carrier carrier; /* it has a stream while it is attached */
	struct tide_verbs_iface *iface;
	struct tide_verbs_device *device;
	struct ibv_qp *qp;
	bool connected;
	bool failed;
	struct tide_verbs_sending out;
	struct tide_verbs_receiving in;
	struct tide_timer timer; /* times the setup, then probes, and at last the destruction */

	struct rdma_cm_id *listener;
	struct rdma_cm_id *id;
	uint64_t token;
	struct tide_verbs_terms theirs;
	struct tide_path_waiter *waiter;
	uint8_t tos;

	enum tide_verbs_recovery recovery;
	int socket;
	struct tide_watch watch;
	struct tide_task task;		       /* catches up after attaching; later hands over */
	struct tide_verbs_close_msg close_msg; /* the peer's */
	size_t close_msg_size;
	bool sent_close_msg;

	struct tide_list of_iface;
	struct tide_list awaiting;
	struct tide_list readable;
	struct tide_hash_node by_number;
};

static inline struct tide_verbs *tide_verbs_of(struct tide_carrier *carrier)
{
	return tide_container(carrier, struct tide_verbs, carrier);
}

static inline struct tide_progress *tide_verbs_progress(const struct tide_verbs *verbs)
{
	return verbs->iface->all->progress;
}

static inline void tide_verbs_set_timer(struct tide_verbs *verbs, uint64_t when,
					void (*expired)(struct tide_timer *timer))
{
	verbs->timer.expired = expired;
	tide_progress_set_timer(tide_verbs_progress(verbs), &verbs->timer, when);
}

/* In iface.c. A pair that has joined must leave, which frees whatever no other pair uses. */
int tide_verbs_join_iface(struct tide_verbs *verbs, struct tide_iface *all);
int tide_verbs_join_device(struct tide_verbs *verbs, struct ibv_device *hardware);
void tide_verbs_leave(struct tide_verbs *verbs);
const char *tide_verbs_why_unusable(void);
void tide_verbs_iface_destroy(struct tide_iface *all);

/* In connect.c. The first two are operations of the transport. */
int tide_verbs_offer(const struct tide_offer *offer, void **state, struct tide_path_half *ours);
int tide_verbs_join(void *state, const struct tide_path_half *theirs,
		    struct tide_path_waiter *waiter);
void tide_verbs_handle_cm_events(struct tide_watch *watch, uint32_t events);
void tide_verbs_give_up(struct tide_verbs *verbs, const char *why);

/* In qp.c. */
int tide_verbs_create(struct tide_iface *all, struct tide_verbs **created);
int tide_verbs_make_queue_pair(struct tide_verbs *verbs);
int tide_verbs_make_ready(struct tide_verbs *verbs);
void tide_verbs_destroy(struct tide_verbs *verbs);

/* Halts the pair, and destroys it a little later. */
void tide_verbs_abandon(struct tide_verbs *verbs);

/* Once this returns, the device touches none of the application's memory for this pair. */
void tide_verbs_halt(struct tide_verbs *verbs);

/* In carrier.c. Halts the pair. `why` is NULL if the fabric is not to blame. */
void tide_verbs_fail(struct tide_verbs *verbs, const char *why);

/* In send.c. */
ssize_t tide_verbs_write(struct tide_carrier *carrier, const struct tide_segment *segment,
			 size_t offset, bool more_to_come);
void tide_verbs_post_read(struct tide_verbs *verbs, const struct ibv_sge *to,
			  const struct tide_rkey_desc *from);
bool tide_verbs_reap(struct tide_verbs *verbs); /* whether anything had finished */
bool tide_verbs_all_sent(struct tide_verbs *verbs);
void tide_verbs_end_exports(struct tide_carrier *carrier, uint64_t position);
bool tide_verbs_has_exported(const struct tide_verbs *verbs, const void *base, size_t size);

/* In receive.c. */
ssize_t tide_verbs_read(struct tide_carrier *carrier, struct tide_read_plan *plan);
bool tide_verbs_deliver(struct tide_verbs_device *device); /* whether anything came */
void tide_verbs_gather(struct tide_verbs_device *device);  /* queues what came, and delivers none */
void tide_verbs_note_readable(struct tide_verbs *verbs);
void tide_verbs_end_read(struct tide_verbs *verbs);
void tide_verbs_close_input(struct tide_verbs *verbs);

static inline bool tide_mr_overlaps(const struct ibv_mr *mr, const void *base, size_t size)
{
	return tide_ranges_overlap(mr->addr, mr->length, base, size);
}

#endif
