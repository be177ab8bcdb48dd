#include "fuzz/cm.h"

#include <rdma/fi_cm.h>
#include <stdlib.h>

#include "fuzz/host.h"
#include "fuzz/input.h"
#include "link/handshake.h"

#define REQUESTS_MAX 4
#define DATA_MAX TIDE_HANDSHAKE_DATA_MAX

/* What the EQ has said of the endpoint. */
enum reported {
	REPORTED_NOTHING,
	REPORTED_CONNECTED,
	REPORTED_SHUTDOWN
};

static struct {
	enum reported reported;
	size_t request_count;
	struct fi_info *requests[REQUESTS_MAX];
} cm;

static void close_request(struct fi_info *request)
{
	fi_close(request->handle);
	fi_freeinfo(request);
}

static void take_event(const struct objects *objects, uint32_t type,
		       const struct fi_eq_cm_entry *entry)
{
	if (type == FI_CONNREQ) {
		insist(entry->info->handle, "a request has no handle");
		if (cm.request_count < REQUESTS_MAX)
			cm.requests[cm.request_count++] = entry->info;
		else
			close_request(entry->info);
		return;
	}
	insist(objects->ep && entry->fid == &objects->ep->fid, "an event is for no endpoint");
	insist(type == FI_CONNECTED ? cm.reported == REPORTED_NOTHING
				    : type == FI_SHUTDOWN && cm.reported == REPORTED_CONNECTED,
	       "an event is out of order");
	cm.reported++;
}

static void take_error(const struct objects *objects)
{
	uint8_t data[DATA_MAX + 1];
	struct fi_eq_err_entry error = {.err_data = data, .err_data_size = sizeof(data)};

	insist(fi_eq_readerr(objects->eq, &error, 0) == sizeof(error), "the EQ cannot be read");
	insist(error.err > 0 && error.err_data_size <= DATA_MAX, "a rejection is malformed");
	insist(cm.reported == REPORTED_NOTHING, "a connection fails after FI_CONNECTED");
}

void cm_reap(struct objects *objects)
{
	union {
		struct fi_eq_cm_entry entry;
		uint8_t bytes[sizeof(struct fi_eq_cm_entry) + DATA_MAX + 1];
	} event;
	uint32_t type;
	ssize_t size;

	while ((size = fi_eq_read(objects->eq, &type, &event, sizeof(event), 0)) != -FI_EAGAIN) {
		if (size == -FI_EAVAIL) {
			take_error(objects);
			continue;
		}
		insist(size >= (ssize_t) sizeof(event.entry) && size < (ssize_t) sizeof(event),
		       "an event has an impossible size");
		take_event(objects, type, &event.entry);
	}
}

static void adopt(struct objects *objects)
{
	struct fi_info *request;

	if (objects->ep || !cm.request_count)
		return;
	request = cm.requests[--cm.request_count];
	if (objects_open_endpoint(objects, request))
		fi_freeinfo(request);
	else
		close_request(request);
}

static void reject(const struct objects *objects, const void *data, size_t size)
{
	struct fi_info *request;

	if (!objects->pep || !cm.request_count)
		return;
	request = cm.requests[--cm.request_count];
	insist(!fi_reject(objects->pep, request->handle, data, size), "fi_reject fails");
	fi_freeinfo(request);
}

static void connect_to_peer(struct objects *objects, const void *data, size_t size)
{
	union tide_sockaddr name;

	tide_addr_to_sockaddr(&peer_address, &name);
	insist(objects->ep || objects_open_endpoint(objects, objects->info), "fi_endpoint fails");
	fi_connect(objects->ep, &name, data, size);
}

static void close_listener(struct objects *objects)
{
	if (objects->pep)
		insist(!fi_close(&objects->pep->fid), "the passive endpoint does not close");
	objects->pep = NULL;
}

void cm_move(struct objects *objects, enum cm_move move, uint64_t size)
{
	/* It is exactly as long as it is said to be, so AddressSanitizer sees a read beyond it. */
	uint8_t *data = calloc(1, size = size < 0x40 ? size : DATA_MAX - 1 + size % 3);

	cm_reap(objects);
	if (move == CM_ADOPT || move == CM_ACCEPT)
		adopt(objects);
	if (move == CM_ACCEPT && objects->ep)
		fi_accept(objects->ep, data, size);
	else if (move == CM_CONNECT)
		connect_to_peer(objects, data, size);
	else if (move == CM_REJECT)
		reject(objects, data, size);
	else if (move == CM_SHUT_DOWN && objects->ep)
		fi_shutdown(objects->ep, 0);
	else if (move == CM_CLOSE_ENDPOINT)
		objects_close_endpoint(objects);
	else if (move == CM_CLOSE_LISTENER)
		close_listener(objects);
	if (!objects->ep)
		cm.reported = REPORTED_NOTHING;
	free(data);
}

void cm_stop(struct objects *objects)
{
	cm_reap(objects);
	close_listener(objects);
	while (cm.request_count)
		close_request(cm.requests[--cm.request_count]);
	cm.reported = REPORTED_NOTHING;
}
