#include "api/cm.h"

#include "api/eq.h"
#include "api/pep.h"
#include "api/request.h"
#include "proto/cm/accept.h"
#include "proto/purge/close.h"

_Static_assert(TIDE_CM_DATA_MAX == TIDE_HANDSHAKE_DATA_MAX, "a handshake carries the data");

static void post(struct tide_fid_ep *endpoint, struct tide_event **event)
{
	tide_eq_post(endpoint->eq, *event);
	*event = NULL;
}

/* Fails the endpoint's own receives. Those of a shared context stay for its other endpoints. */
static void end_own_receives(struct tide_fid_ep *endpoint, int error)
{
	tide_srx_end_posted(endpoint->srxs, error);
}

static void notify_connected(struct tide_fid_ep *endpoint, const void *data, size_t size)
{
	endpoint->cm.state = TIDE_CM_CONNECTED;
	tide_event_fill_cm(endpoint->cm.first_event, FI_CONNECTED, NULL, data, size);
	post(endpoint, &endpoint->cm.first_event);
}

static void notify_shutdown(struct tide_fid_ep *endpoint)
{
	endpoint->cm.state = TIDE_CM_ENDED;
	tide_event_fill_cm(endpoint->cm.last_event, FI_SHUTDOWN, NULL, NULL, 0);
	post(endpoint, &endpoint->cm.last_event);
}

static void notify_failure(struct tide_fid_ep *endpoint, const struct tide_link_change *change)
{
	struct tide_event *event = endpoint->cm.first_event;

	endpoint->cm.state = TIDE_CM_IDLE;
	event->error = change->cause ? change->cause : FI_ECONNABORTED;
	event->size = change->data_size;
	memcpy(event->bytes, change->data, change->data_size);
	end_own_receives(endpoint, event->error);
	post(endpoint, &endpoint->cm.first_event);
}

void tide_cm_notify(struct tide_ep *ep, const struct tide_conn *conn,
		    const struct tide_link_change *change)
{
	struct tide_fid_ep *endpoint = tide_container(ep, struct tide_fid_ep, core);
	struct tide_cm *cm = &endpoint->cm;
	bool ended = change->type == TIDE_CHANGE_DOWN || change->type == TIDE_CHANGE_FAILED;

	(void) conn;
	if (change->type == TIDE_CHANGE_UP && cm->state == TIDE_CM_CONNECTING) {
		notify_connected(endpoint, change->data, change->data_size);
	} else if (change->type == TIDE_CHANGE_FAILED && cm->state == TIDE_CM_CONNECTING) {
		notify_failure(endpoint, change);
	} else if (ended && cm->state == TIDE_CM_CONNECTED) {
		if (change->cause)
			end_own_receives(endpoint, change->cause);
		notify_shutdown(endpoint);
	}
}

/* Does the part of a connect or an accept that can fail, with no effect that the peer could see. */
static int prepare(struct tide_fid_ep *endpoint, const void *data, size_t size)
{
	struct tide_cm *cm = &endpoint->cm;
	struct fid *fid = &endpoint->context.fid.fid;

	if (cm->state != TIDE_CM_IDLE)
		return -FI_EOPBADSTATE;
	if (!cm->first_event)
		cm->first_event = tide_event_new_cm(fid);
	if (!cm->last_event)
		cm->last_event = tide_event_new_cm(fid);
	if (!cm->first_event || !cm->last_event)
		return -FI_ENOMEM;
	tide_progress_flush(endpoint->context.progress); /* frees what a failed attempt left */
	endpoint->cm_ep.private_size = size;
	tide_copy(endpoint->cm_ep.private_data, data, size);
	return tide_fid_ep_enable(endpoint);
}

static struct tide_fid_ep *connected_endpoint(struct fid_ep *fid)
{
	struct tide_fid_ep *endpoint = tide_context_of(&fid->fid)->endpoint;

	return endpoint && tide_fid_ep_is_connected(endpoint) ? endpoint : NULL;
}

static int dial(struct tide_fid_ep *endpoint, const struct tide_addr *addr)
{
	struct tide_conn *conn = tide_cm_conn_to_addr(&endpoint->core, addr);

	if (!conn)
		return -FI_ENOMEM;
	endpoint->cm.state = TIDE_CM_CONNECTING;
	endpoint->cm.partner = *addr;
	tide_conn_want(conn);
	return 0;
}

static int connect_to(struct fid_ep *fid, const void *address, const void *data, size_t size)
{
	struct tide_fid_ep *endpoint = connected_endpoint(fid);
	struct tide_addr addr;
	int ret;

	if (!endpoint)
		return -FI_ENOSYS;
	if (!address || !tide_cm_data_is_valid(data, size) ||
	    tide_addr_from_sockaddr(&addr, address, sizeof(union tide_sockaddr)))
		return -FI_EINVAL;
	tide_context_lock(&endpoint->context);
	ret = prepare(endpoint, data, size);
	if (!ret)
		ret = dial(endpoint, &addr);
	tide_context_unlock(&endpoint->context);
	return ret;
}

/*
 * Accepts the request and reports FI_CONNECTED without waiting for the client's confirmation. The
 * client's next FI_CONNREQ could overtake that, and servers count on the order of the two events.
 * No FI_CONNREQ is made until this returns.
 */
static int accept_sock(struct tide_fid_ep *endpoint, struct tide_cm_sock *sock)
{
	int ret = tide_accept_request(&endpoint->core, sock);

	if (!ret)
		notify_connected(endpoint, NULL, 0);
	return ret;
}

static int accept_request(struct fid_ep *fid, const void *data, size_t size)
{
	struct tide_fid_ep *endpoint = connected_endpoint(fid);
	int ret;

	if (!endpoint)
		return -FI_ENOSYS;
	if (!tide_cm_data_is_valid(data, size))
		return -FI_EINVAL;
	tide_context_lock(&endpoint->context);
	ret = prepare(endpoint, data, size);
	if (!ret)
		ret = tide_request_accept(endpoint->context.domain->fabric, endpoint, accept_sock);
	tide_context_unlock(&endpoint->context);
	return ret;
}

static int shut_down_locked(struct tide_fid_ep *endpoint)
{
	struct tide_ep *ep = &endpoint->core;
	enum tide_cm_state state = endpoint->cm.state;

	if (state == TIDE_CM_IDLE)
		return -FI_ENOTCONN;
	endpoint->cm.state = TIDE_CM_ENDED;
	tide_ep_wind_down(ep, false);
	end_own_receives(endpoint, FI_ECANCELED);
	if (state == TIDE_CM_CONNECTED)
		notify_shutdown(endpoint);
	tide_progress_flush(endpoint->context.progress);
	return 0;
}

static int shut_down(struct fid_ep *fid, uint64_t flags)
{
	struct tide_fid_ep *endpoint = connected_endpoint(fid);
	int ret;

	if (!endpoint)
		return -FI_ENOSYS;
	if (flags)
		return -FI_EBADFLAGS;
	tide_context_lock(&endpoint->context);
	ret = endpoint->cm.state == TIDE_CM_ENDED ? 0 : shut_down_locked(endpoint);
	tide_context_unlock(&endpoint->context);
	return ret;
}

int tide_give_name(const struct tide_addr *addr, void *name, size_t *size)
{
	size_t room;

	if (!size)
		return -FI_EINVAL;
	if (!name)
		*size = 0;
	room = *size;
	tide_addr_export(addr, name, size);
	return *size <= room ? 0 : -FI_ETOOSMALL;
}

static int get_name(fid_t fid, void *name, size_t *size)
{
	struct tide_fid_ep *endpoint;
	struct tide_addr addr;

	if (fid->fclass == FI_CLASS_PEP)
		return tide_pep_get_name(fid, name, size);
	endpoint = tide_context_of(fid)->endpoint;
	if (!endpoint)
		return -FI_ENOSYS;
	addr = tide_identity_name(&endpoint->cm_ep.identity);
	return tide_give_name(&addr, name, size);
}

static int rebind(struct tide_fid_ep *endpoint, const struct tide_addr *addr)
{
	struct tide_listener *listener = &endpoint->cm_ep.listener;
	const struct tide_addr name = tide_identity_name(listener->identity);
	int ret;

	if (endpoint->enabled)
		return -FI_EOPBADSTATE;
	if (tide_addr_equal(addr, listener->identity->addresses) || tide_addr_equal(addr, &name)) {
		listener->identity->port_asked_for = true;
		return 0;
	}
	ret = tide_listener_bind(listener, addr, endpoint->context.domain->interface);
	return ret || tide_fid_ep_is_connected(endpoint) ? ret : tide_listener_listen(listener);
}

static int set_name(fid_t fid, void *name, size_t size)
{
	struct tide_fid_ep *endpoint;
	struct tide_addr addr;
	int ret;

	if (!name || tide_addr_from_sockaddr(&addr, name, size))
		return -FI_EINVAL;
	if (fid->fclass == FI_CLASS_PEP)
		return tide_pep_set_name(fid, &addr);
	endpoint = tide_context_of(fid)->endpoint;
	if (!endpoint)
		return -FI_ENOSYS;
	tide_context_lock(&endpoint->context);
	ret = rebind(endpoint, &addr);
	tide_context_unlock(&endpoint->context);
	return ret;
}

static int get_peer(struct fid_ep *fid, void *name, size_t *size)
{
	struct tide_fid_ep *endpoint = connected_endpoint(fid);

	if (!endpoint)
		return -FI_ENOSYS;
	return endpoint->cm.partner.family ? tide_give_name(&endpoint->cm.partner, name, size)
					   : -FI_ENOTCONN;
}

/* Passive endpoints use these ops too, since libfabric's types keep their calls apart. */
TIDE_OPS(fi_ops_cm, tide_cm_ops) = {
	.setname = set_name,
	.getname = get_name,
	.getpeer = get_peer,
	.connect = connect_to,
	.listen = tide_pep_listen,
	.accept = accept_request,
	.reject = tide_pep_reject,
	.shutdown = shut_down,
};
