/*
 * What the parts of the RDMA transport share. The worker's lock guards all of it.
 *
 * An ordinary send carries the stream's next bytes. A long zero-copy segment is *exported* instead:
 * a memory window opens it to remote reads, and a *note*, which is a send with immediate data,
 * carries its rkey descriptor. The receiver then gets the bytes with RDMA reads.
 */
#ifndef TIDE_TRANSPORT_VERBS_QP_H
#define TIDE_TRANSPORT_VERBS_QP_H

#include <assert.h>
#include <errno.h>

#include <rdma/rdma_cma.h>

#include "transport/path.h"
#include "transport/stream/stream.h"
#include "transport/verbs/device.h"
#include "transport/verbs/one_sided.h"
#include "transport/verbs/verbs.h"

/* Exported memory is locked, and this much of it fits the usual limit. Long frames widen it. */
#define TIDE_VERBS_WINDOW (4 * TIDE_MIB)

/* Our half of a path. */
struct tide_verbs_terms {
	uint64_t token;		  /* the other side presents it in its request or reply */
	struct tide_addr address; /* where the accepting side listens */
	uint8_t link_layer;	  /* of its device there */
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

/* A note's immediate data. */
enum tide_verbs_note_kind {
	TIDE_NOTE_EXPORT,
	TIDE_NOTE_FRAMED_EXPORT, /* a whole DATA frame, and its trailer */
	TIDE_NOTE_GRANT,
	TIDE_NOTE_KINDS
};

union tide_verbs_note {
	struct {
		struct tide_rkey_desc from;
		struct tide_frame header;
		struct tide_frame trailer;
	} export;
	struct tide_verbs_grant grant;
};

static inline size_t tide_verbs_note_size(enum tide_verbs_note_kind kind)
{
	if (kind == TIDE_NOTE_GRANT)
		return sizeof(struct tide_verbs_grant);
	return sizeof(struct tide_rkey_desc) +
	       (kind == TIDE_NOTE_FRAMED_EXPORT ? 2 * sizeof(struct tide_frame) : 0);
}

/*
 * What is unread of one received send. Its bytes are in its receive buffer, or in a copy that
 * follows this. In the stream, `lead` of them come before those that are in the sender's memory.
 */
struct tide_rx_desc {
	struct tide_list member;
	const uint8_t *bytes;
	uint32_t size;
	uint32_t lead;
	struct tide_rkey_desc remote;
	uint32_t requested;	   /* how much of `remote` reads have asked for */
	struct tide_list to_fetch; /* linked while that is not all */
	size_t heap_size;	   /* 0 in a receive buffer */
	bool held; /* its receive buffer is posted again only once it has been read */
};

/* Work requests and ring bytes are counted from the start, and the counts wrap. */
struct tide_verbs_sending {
	struct ibv_cq *cq;
	bool armed;
	uint32_t inline_max;
	uint32_t read_depth; /* the lesser of the two devices' */
	uint32_t posted, signalled, finished;
	uint32_t unfinished_reads;
	uint32_t last_exposing;	  /* the latest request that uses the application's memory */
	bool exposing;		  /* it has yet to complete or be flushed */
	struct tide_pinned *ring; /* registered memory that sends are copied into */
	uint32_t ring_filled, ring_freed;
	struct tide_list exports;
	struct tide_list spare_exports;
	uint64_t copy_until; /* the end of the last segment that could not be registered */
	uint8_t key_byte;    /* of the latest bind */
	uint32_t spent_count;
	uint32_t spent_keys[2 * TIDE_VERBS_BATCH]; /* of the peer's exports, to be invalidated */
};

/* An RDMA read of an export: into the final buffer, or else into a ring. */
struct tide_rdma_read {
	struct tide_frame frame; /* says where it belongs */
	uint8_t *to;
	const void *mr_desc;
	uint32_t size;
	uint32_t request;
	struct tide_pin *pin;
	struct tide_pinned *ring; /* if there is no pin */
};

struct tide_verbs_receiving {
	struct tide_list descs;
	struct tide_list to_fetch;
	size_t unread;
	size_t heap_size;
	bool closed; /* what comes from now on is dropped */

	/* A circular queue. The reads cover the first of the exported bytes, with no gap. */
	struct tide_rdma_read *reads;
	uint32_t first_read, read_count;
	size_t reading;	  /* their bytes */
	bool reads_alone; /* a registration has failed, so no read starts until these have ended */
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
	bool abandoned;
	bool may_hold_buffers;	      /* of the shared receive queue */
	struct tide_verbs_bank *bank; /* on a device without one */
	struct tide_verbs_sending out;
	struct tide_verbs_receiving in;
	struct tide_verbs_granting granting;
	struct tide_verbs_accessing accessing;
	struct tide_timer timer; /* times the setup, then probes, and at last the destruction */

	struct rdma_cm_id *listener;
	struct rdma_cm_id *id;
	uint64_t token;
	struct tide_verbs_terms theirs;
	struct tide_path_waiter *waiter;
	uint8_t tos;
	uint8_t link_layer;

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

static inline struct tide_verbs *tide_verbs_under(const struct tide_channel *channel)
{
	return tide_verbs_of(tide_stream_of(channel)->carrier);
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

/*
 * Takes the result of stopping or destroying one of the device's objects. That fails after a
 * removal. The object's events could still come, so none is read again, and all the pairs fail.
 */
void tide_verbs_check_release(struct tide_verbs_device *device, int error);

/* In bank.c. A bank is filled in the pair's state INIT, and returned once the pair is destroyed. */
int tide_verbs_take_bank(struct tide_verbs *verbs);
int tide_verbs_fill_bank(struct tide_verbs *verbs);
void tide_verbs_return_bank(struct tide_verbs *verbs);

/*
 * In choice.c. Binds *id to an allowed address, and joins its device. That is `preferred` if its
 * device is usable, since the peer is likeliest to reach it. Unless `confined`, it is otherwise the
 * address of the same family whose device can do most.
 */
int tide_verbs_choose_device(struct tide_verbs *verbs, const struct tide_addr *preferred,
			     bool confined, struct rdma_cm_id **id);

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

/* Halts the pair, and destroys it once it is *drained*: it will take no more shared buffers. */
void tide_verbs_abandon(struct tide_verbs *verbs);
void tide_verbs_note_drained(struct tide_verbs *verbs);

/* Once this returns, the device touches none of the application's memory for this pair. */
void tide_verbs_halt(struct tide_verbs *verbs);

/* In carrier.c. Halts the pair. `why` is NULL if the fabric is not to blame. */
void tide_verbs_fail(struct tide_verbs *verbs, const char *why);

/* In send.c. */
ssize_t tide_verbs_write(struct tide_carrier *carrier, const struct tide_segment *segment,
			 size_t offset, bool more_to_come);
bool tide_verbs_reap(struct tide_verbs *verbs); /* whether anything had finished */
bool tide_verbs_all_sent(struct tide_verbs *verbs);

/* Waits until a pair in the error state has given up every request on the application's memory. */
void tide_verbs_await_flush(struct tide_verbs *verbs);

static inline bool tide_verbs_has_finished(const struct tide_verbs *verbs, uint32_t request)
{
	return (int32_t) (verbs->out.finished - request) >= 0;
}

/* In export.c. */
void tide_verbs_note_invalidated(struct tide_verbs *verbs, uint32_t key);
void tide_verbs_end_exports(struct tide_carrier *carrier, uint64_t position);
void tide_verbs_halt_exports(struct tide_verbs *verbs);
bool tide_verbs_has_exported(const struct tide_verbs *verbs, const void *base, size_t size);

/* In receive.c. */
ssize_t tide_verbs_read(struct tide_carrier *carrier, struct tide_read_plan *plan);
bool tide_verbs_deliver(struct tide_verbs_device *device); /* whether anything came */
void tide_verbs_gather(struct tide_verbs_device *device);  /* queues what came, and delivers none */
void tide_verbs_note_readable(struct tide_verbs *verbs);
void tide_verbs_close_input(struct tide_verbs *verbs);

/* In fetch.c. The first returns how many of the first descriptor's remote bytes have come. */
uint32_t tide_verbs_fetch(struct tide_verbs *verbs, struct tide_rx_desc *desc,
			  const struct tide_read_plan *plan);
void tide_verbs_start_reads(struct tide_verbs *verbs);
void tide_verbs_after_input(struct tide_carrier *carrier);
void tide_verbs_count_finished_read(struct tide_verbs *verbs);
bool tide_verbs_awaits_read(const struct tide_verbs *verbs);
bool tide_verbs_is_reading_into(struct tide_verbs *verbs, const void *base, size_t size);
void tide_verbs_end_reads(struct tide_verbs *verbs);

/* In memory.c. The cache must be closed even if opening it has failed. */
int tide_verbs_open_pins(struct tide_verbs_device *device);
void tide_verbs_close_pins(struct tide_verbs_device *device);
struct tide_pin *tide_verbs_pin(struct tide_verbs_device *device, struct iovec range,
				const void *mr_desc);
void tide_verbs_unpin(struct tide_verbs *verbs, struct tide_pin *pin);
void tide_verbs_forget_region(struct tide_iface *all, const struct tide_region *region);

static inline struct ibv_mr *tide_pin_mr(const struct tide_pin *pin)
{
	return pin->handle;
}

#endif
