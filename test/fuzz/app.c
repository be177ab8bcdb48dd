#include "fuzz/app.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_ext_tide.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>

#include "fuzz/cm.h"
#include "fuzz/host.h"
#include "fuzz/objects.h"
#include "proto/core/limits.h"

#define OPERATIONS_MAX 64
#define BUFFER_MAX (192 * TIDE_KIB)
#define PEER 0

/* A context. None is used twice in a run, so a second completion cannot pass for another's. */
struct operation {
	bool unfinished;
	bool claims; /* a peek that, if it finds a message, is to be followed by its claim */
	uint64_t flags;
	struct iovec buffer;
};

static struct {
	struct objects objects;
	bool peer_in_av;
	size_t count;
	struct operation operations[OPERATIONS_MAX];
} app;

static void give_buffer(struct operation *operation, uint64_t size)
{
	operation->unfinished = true;
	operation->buffer.iov_len = tide_min(size, BUFFER_MAX);
	operation->buffer.iov_base = malloc(tide_max(operation->buffer.iov_len, 1));
	insist(operation->buffer.iov_base, "out of memory");
}

static struct operation *begin(uint64_t size, uint64_t flags)
{
	struct operation *operation = &app.operations[app.count++];

	*operation = (struct operation){.flags = flags};
	give_buffer(operation, size);
	return operation;
}

static void finish(struct operation *operation)
{
	operation->unfinished = false;
	free(operation->buffer.iov_base);
}

static void posted(struct operation *operation, ssize_t result)
{
	if (result)
		finish(operation);
}

static void post_untagged(uint64_t size, fi_addr_t source, uint64_t flags)
{
	struct operation *operation = begin(size, FI_RECV | flags);
	struct fi_msg message = {.msg_iov = &operation->buffer,
				 .iov_count = 1,
				 .addr = source,
				 .context = operation};

	posted(operation, fi_recvmsg(app.objects.ep, &message, FI_COMPLETION | flags));
}

/* In two parts, for the sake of the scatter lists. */
static void post_tagged(struct operation *operation, fi_addr_t addr, uint64_t tag, uint64_t flags)
{
	size_t half = operation->buffer.iov_len / 2;
	struct iovec parts[] = {
		{operation->buffer.iov_base, half},
		{(uint8_t *) operation->buffer.iov_base + half, operation->buffer.iov_len - half},
	};
	struct fi_msg_tagged message = {.msg_iov = parts,
					.iov_count = tide_count(parts),
					.addr = addr,
					.tag = tag,
					.ignore = tag & 1,
					.context = operation};

	flags |= FI_COMPLETION;
	posted(operation, operation->flags & FI_RECV
				  ? fi_trecvmsg(app.objects.ep, &message, flags)
				  : fi_tsendmsg(app.objects.ep, &message, flags));
}

static void access_memory(bool writes, uint64_t size, uint64_t flags)
{
	struct operation *operation = begin(size, FI_RMA);
	struct fi_rma_iov span = {.len = operation->buffer.iov_len};
	struct fi_msg_rma message = {.msg_iov = &operation->buffer,
				     .iov_count = 1,
				     .addr = PEER,
				     .rma_iov = &span,
				     .rma_iov_count = 1,
				     .context = operation};

	flags |= FI_COMPLETION;
	posted(operation, writes ? fi_writemsg(app.objects.ep, &message, flags)
				 : fi_readmsg(app.objects.ep, &message, flags));
}

static void fetch_and_add(uint64_t size)
{
	struct operation *operation = begin(tide_min(size, TIDE_ATOMIC_MAX), FI_ATOMIC);
	struct iovec *buffer = &operation->buffer;

	posted(operation,
	       fi_fetch_atomic(app.objects.ep, buffer->iov_base, buffer->iov_len, NULL,
			       buffer->iov_base, NULL, PEER, 0, 0, FI_UINT8, FI_SUM, operation));
}

static void toggle_peer(void)
{
	union tide_sockaddr name;
	fi_addr_t index = PEER;

	tide_addr_to_sockaddr(&peer_address, &name);
	if (app.peer_in_av)
		insist(!fi_av_remove(app.objects.av, &index, 1, 0), "fi_av_remove fails");
	else
		insist(fi_av_insert(app.objects.av, &name, 1, &index, 0, NULL) == 1 &&
			       index == PEER,
		       "fi_av_insert fails");
	app.peer_in_av = !app.peer_in_av;
}

void app_start(const struct scenario *scenario)
{
	objects_open(&app.objects, scenario);
	app.count = 0;
	app.peer_in_av = false;
	if (app.objects.av && !scenario->unknown_peer)
		toggle_peer();
}

void app_connect(void)
{
	cm_move(&app.objects, CM_CONNECT, 1);
}

void app_accept(void)
{
	cm_move(&app.objects, CM_ACCEPT, 1);
	insist(app.objects.ep, "a proper connection request does not arrive");
}

void app_reject(uint64_t size)
{
	cm_move(&app.objects, CM_REJECT, size);
	cm_move(&app.objects, CM_CLOSE_ENDPOINT, 0);
}

void app_post_receives(void)
{
	if (!app.objects.ep)
		return;
	post_untagged(100, FI_ADDR_UNSPEC, FI_MULTI_RECV);
	post_tagged(begin(100, FI_RECV), FI_ADDR_UNSPEC, 0, 0);
	post_tagged(begin(BUFFER_MAX, FI_RECV), FI_ADDR_UNSPEC, 1, 0);
}

/* Receives of the simplest kind, which the fast path can fill in a batch. */
static void post_batch(uint8_t choice, uint64_t size, fi_addr_t source)
{
	for (unsigned i = 0; i <= choice / 16U && app.count < OPERATIONS_MAX; i++) {
		struct operation *operation = begin(size, FI_RECV);
		struct iovec buffer = operation->buffer;

		posted(operation,
		       choice & 2 ? fi_recv(app.objects.ep, buffer.iov_base, buffer.iov_len, NULL,
					    source, operation)
				  : fi_trecv(app.objects.ep, buffer.iov_base, buffer.iov_len, NULL,
					     source, 0, ~0ULL, operation));
	}
}

/* A closed endpoint gives up its buffers with no completion. */
static void finish_the_rest(void)
{
	for (size_t i = 0; i < app.count; i++) {
		app.operations[i].claims = false;
		if (app.operations[i].unfinished)
			finish(&app.operations[i]);
	}
}

static void manage_connection(enum cm_move move, uint64_t size)
{
	cm_move(&app.objects, move, size);
	app_reap();
	if (!app.objects.ep)
		finish_the_rest();
}

static void claim_all(uint64_t size, bool discard)
{
	for (size_t i = 0; i < app.count; i++) {
		struct operation *operation = &app.operations[i];

		if (!operation->claims || operation->unfinished)
			continue;
		operation->claims = false;
		give_buffer(operation, size);
		post_tagged(operation, FI_ADDR_UNSPEC, 0, FI_CLAIM | (discard ? FI_DISCARD : 0));
	}
}

static void peek(fi_addr_t source, uint64_t tag, bool claims)
{
	struct operation *operation = begin(0, FI_RECV | FI_PEEK);

	post_tagged(operation, source, tag, FI_PEEK | (claims ? FI_CLAIM : 0));
	operation->claims = claims && operation->unfinished;
}

static uint64_t send_flags(uint8_t choice)
{
	static const uint64_t kinds[] = {0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE, FI_FENCE,
					 FI_FENCE | FI_MATCH_COMPLETE};

	return kinds[choice % tide_count(kinds)];
}

enum {
	RECEIVE,
	RECEIVE_TAGGED,
	PEEK,
	CLAIM,
	READ,
	WRITE,
	ATOMIC,
	INJECT,
	CANCEL,
	RECEIVE_BATCH,
	TOGGLE_REGION,
	/* Under FI_EP_MSG these three stand for the moves of cm.h. */
	TOGGLE_PEER,
	PURGE,
	RESET
};

void app_move(unsigned move, struct input *input)
{
	static const uint8_t injected[TIDE_INJECT_MAX];
	uint8_t choice = take_byte(input);
	uint64_t size = take_number(input), tag = choice / 4 % 4;
	fi_addr_t source = choice & 1 ? PEER : FI_ADDR_UNSPEC;
	struct operation *earlier = &app.operations[choice % tide_max(app.count, 1)];

	if (!app.objects.av && (!app.objects.ep || (move >= TOGGLE_PEER && move <= RESET))) {
		manage_connection(choice % CM_MOVES, size);
		return;
	}
	if (app.count == OPERATIONS_MAX)
		return;
	switch (move) {
	case RECEIVE_BATCH:
		post_batch(choice, size, source);
		break;
	case RECEIVE:
		post_untagged(size, source, choice & 2 ? FI_MULTI_RECV : 0);
		break;
	case RECEIVE_TAGGED:
		post_tagged(begin(size, FI_RECV), source, tag, 0);
		break;
	case PEEK:
		peek(source, tag, choice & 2);
		break;
	case CLAIM:
		claim_all(size, choice & 1);
		break;
	case READ:
	case WRITE:
		access_memory(move == WRITE, size, choice & 1 ? FI_FENCE : 0);
		break;
	case ATOMIC:
		fetch_and_add(size);
		break;
	case INJECT:
		fi_inject(app.objects.ep, injected, tide_min(size, sizeof(injected)), PEER);
		break;
	case CANCEL:
		fi_cancel(&app.objects.ep->fid, earlier);
		break;
	case TOGGLE_PEER:
		toggle_peer();
		break;
	case TOGGLE_REGION:
		objects_toggle_region(&app.objects, choice % REGIONS);
		break;
	case PURGE:
		fi_tide_srx_remove_peer(app.objects.ep, PEER, 0, NULL);
		break;
	case RESET:
		fi_tide_peer_reset(app.objects.ep, PEER, 0);
		break;
	default:
		post_tagged(begin(size, FI_SEND), PEER, tag, send_flags(choice));
	}
}

/* A remote write and a failed inject come with no context. */
static void complete(struct operation *operation, uint64_t flags, size_t length, bool failed)
{
	if (!operation)
		return;
	insist(operation->unfinished, "an operation completes twice");
	insist(failed || operation->flags & FI_PEEK || length <= operation->buffer.iov_len,
	       "a completion is longer than its buffer");
	if (failed)
		operation->claims = false;
	if (!(operation->flags & FI_MULTI_RECV) || flags & FI_MULTI_RECV)
		finish(operation);
}

void app_reap(void)
{
	if (!app.objects.av)
		cm_reap(&app.objects);
	for (;;) {
		struct fi_cq_tagged_entry entry;
		struct fi_cq_err_entry error = {0};
		ssize_t result = fi_cq_read(app.objects.cq, &entry, 1);

		if (result == -FI_EAGAIN)
			return;
		if (result == 1) {
			complete(entry.op_context, entry.flags, entry.len, false);
			continue;
		}
		insist(fi_cq_readerr(app.objects.cq, &error, 0) == 1, "the queue cannot be read");
		complete(error.op_context, error.flags, error.len, true);
	}
}

void app_finish_all(void)
{
	if (app.objects.av) {
		if (!app.peer_in_av)
			toggle_peer();
		fi_tide_peer_reset(app.objects.ep, PEER, 0);
	} else {
		cm_move(&app.objects, CM_SHUT_DOWN, 0);
	}
	app_reap();
	for (size_t i = 0; i < app.count; i++) {
		if (app.operations[i].unfinished && app.operations[i].flags & FI_RECV)
			fi_cancel(&app.objects.ep->fid, &app.operations[i]);
	}
	app_reap();
	for (size_t i = 0; i < app.count; i++)
		insist(!app.operations[i].unfinished, "an operation never completes");
}

void app_stop(void)
{
	if (!app.objects.av)
		cm_stop(&app.objects);
	objects_close(&app.objects);
	finish_the_rest();
}
