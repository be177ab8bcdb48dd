/* A rank's endpoint on any provider, used as an MPI library uses it. Every failure is fatal. */
#ifndef BENCH_ENDPOINT_H
#define BENCH_ENDPOINT_H

#include <sched.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "bench/team.h"

/* Open MPI's mask on an ordinary receive. */
#define IGNORE_MASK 0x100000000ULL

enum {
	TAG_DATA,
	TAG_ANSWER,
	TAG_HELLO,
	TAG_WINDOW_SENT,
	TAG_BACKLOG /* and all above it */
};

struct endpoint {
	struct fid_ep *ep;
	struct fid_cq *cq;
	size_t inject_size;
	size_t sending; /* operations that have yet to complete */
	size_t receiving;
	size_t received_bytes;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	fi_addr_t ranks[TEAM_MAX];
};

#define CHECK(call) endpoint_check(call, #call)

/* Tries a transfer until the provider has room for it. */
#define PERSIST(endpoint, call)                                                                    \
	do {                                                                                       \
		ssize_t result_;                                                                   \
                                                                                                   \
		while ((result_ = (call)) == -FI_EAGAIN)                                           \
			endpoint_progress(endpoint);                                               \
		endpoint_check(result_, #call);                                                    \
	} while (0)

static inline void endpoint_check(ssize_t result, const char *call)
{
	if (result < 0)
		die("%s: %s", call, fi_strerror((int) -result));
}

/* Opens everything but the fid_ep. `caps` are wanted beside tagged, directed messages. */
void endpoint_open(struct endpoint *endpoint, uint64_t caps);
void endpoint_open_threaded(struct endpoint *endpoint, uint64_t caps, enum fi_threading threading);
void endpoint_open_cq(struct endpoint *endpoint);
struct fid_ep *endpoint_add_ep(struct endpoint *endpoint);
fi_addr_t endpoint_insert(struct endpoint *endpoint, const void *name);
void endpoint_close(struct endpoint *endpoint);

/* Every rank calls these: they open an endpoint that knows all ranks, and close it. */
void endpoint_join(struct endpoint *endpoint, uint64_t caps);
void endpoint_leave(struct endpoint *endpoint);

/* These read the CQ once: the first polls, and the second waits for a completion. */
void endpoint_progress(struct endpoint *endpoint);
void endpoint_block(struct endpoint *endpoint);

static inline void endpoint_send(struct endpoint *endpoint, fi_addr_t to, uint64_t tag,
				 const void *data, size_t size)
{
	if (size <= endpoint->inject_size) {
		PERSIST(endpoint, fi_tinject(endpoint->ep, data, size, to, tag));
		return;
	}
	PERSIST(endpoint, fi_tsend(endpoint->ep, data, size, NULL, to, tag, endpoint));
	endpoint->sending++;
}

/* Posts a receive that endpoint_wait does not wait for. */
static inline void endpoint_park(struct endpoint *endpoint, fi_addr_t from, uint64_t tag,
				 void *buffer, size_t size)
{
	PERSIST(endpoint,
		fi_trecv(endpoint->ep, buffer, size, NULL, from, tag, IGNORE_MASK, endpoint));
}

static inline void endpoint_receive(struct endpoint *endpoint, fi_addr_t from, uint64_t tag,
				    void *buffer, size_t size)
{
	endpoint_park(endpoint, from, tag, buffer, size);
	endpoint->receiving++;
}

/* Waits for all that is outstanding, which must bring in exactly `bytes`. */
static inline void endpoint_wait(struct endpoint *endpoint, size_t bytes)
{
	while (endpoint->sending || endpoint->receiving) {
		if (options.blocking)
			endpoint_block(endpoint);
		else
			endpoint_progress(endpoint);
	}
	if (endpoint->received_bytes != bytes)
		die("received %zu bytes instead of %zu", endpoint->received_bytes, bytes);
	endpoint->received_bytes = 0;
}

#endif
