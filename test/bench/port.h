/* A rank's endpoint on any provider, used as an MPI library uses it. Every failure is fatal. */
#ifndef BENCH_PORT_H
#define BENCH_PORT_H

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
	TAG_GREETING,
	TAG_BACKLOG /* and all above it */
};

struct port {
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

#define CHECK(call) port_check(call, #call)

/* Tries a transfer until the provider has room for it. */
#define PERSIST(port, call)                                                                        \
	do {                                                                                       \
		ssize_t result_;                                                                   \
                                                                                                   \
		while ((result_ = (call)) == -FI_EAGAIN)                                           \
			port_progress(port);                                                       \
		port_check(result_, #call);                                                        \
	} while (0)

static inline void port_check(ssize_t result, const char *call)
{
	if (result < 0)
		die("%s: %s", call, fi_strerror((int) -result));
}

/* Opens everything but an endpoint. `caps` are wanted beside tagged, directed messages. */
void port_open(struct port *port, uint64_t caps);
void port_open_threaded(struct port *port, uint64_t caps, enum fi_threading threading);
void port_open_cq(struct port *port);
struct fid_ep *port_add_endpoint(struct port *port);
fi_addr_t port_insert(struct port *port, const void *name);
void port_close(struct port *port);

/* Every rank calls these: they open a port that knows all ranks, and close it. */
void port_join(struct port *port, uint64_t caps);
void port_leave(struct port *port);

void port_progress(struct port *port);

static inline void port_send(struct port *port, fi_addr_t to, uint64_t tag, const void *data,
			     size_t size)
{
	if (size <= port->inject_size) {
		PERSIST(port, fi_tinject(port->ep, data, size, to, tag));
		return;
	}
	PERSIST(port, fi_tsend(port->ep, data, size, NULL, to, tag, port));
	port->sending++;
}

/* Posts a receive that port_wait does not wait for. */
static inline void port_park(struct port *port, fi_addr_t from, uint64_t tag, void *buffer,
			     size_t size)
{
	PERSIST(port, fi_trecv(port->ep, buffer, size, NULL, from, tag, IGNORE_MASK, port));
}

static inline void port_receive(struct port *port, fi_addr_t from, uint64_t tag, void *buffer,
				size_t size)
{
	port_park(port, from, tag, buffer, size);
	port->receiving++;
}

/* Waits for all that is outstanding, which must bring in exactly `bytes`. */
static inline void port_wait(struct port *port, size_t bytes)
{
	while (port->sending || port->receiving)
		port_progress(port);
	if (port->received_bytes != bytes)
		die("received %zu bytes instead of %zu", port->received_bytes, bytes);
	port->received_bytes = 0;
}

#endif
