#include "proto/cm/ep.h"

#include "proto/cm/accept.h"
#include "proto/cm/bound.h"
#include "proto/cm/conn.h"
#include "proto/cm/sentinel.h"
#include "proto/cm/trial.h"
#include "proto/core/reach.h"

static void close_sockets(struct tide_conn *conn, unsigned actions)
{
	/* A link that has a path may be dialling too, for a probe. */
	if (actions & (TIDE_LINK_HANG_UP | TIDE_LINK_DETACH))
		tide_cm_hang_up(conn);
	if (actions & TIDE_LINK_DETACH && conn->cm->accepted) {
		tide_cm_sock_end(conn->cm->accepted);
		conn->cm->accepted = NULL;
	}
}

static void stepped(struct tide_conn *conn, unsigned actions)
{
	tide_cm_conn_rehash(conn);
	tide_bound_stepped(conn, actions);
	tide_trial_stepped(conn, actions);
	tide_sentinel_stepped(conn, actions);
}

static void free_conn(struct tide_conn *conn)
{
	assert(!conn->cm->accepted && tide_list_empty(&conn->cm->dial.socks));
	assert(!conn->cm->sentinel.ours && !conn->cm->sentinel.theirs);
	free(conn->cm);
}

static const struct tide_cm_ops cm_ops = {close_sockets, stepped, free_conn};

void tide_cm_ep_init(struct tide_cm_ep *cm, struct tide_ep *ep)
{
	*cm = (struct tide_cm_ep){.ep = ep};
	tide_hash_init(&cm->by_incarnation);
	tide_listener_init(&cm->listener, &ep->worker->progress, &cm->identity, tide_accept_open);
	cm->listener.greeted = tide_sentinel_greeted;
	tide_bound_init(cm);
	ep->cm = cm;
	ep->cm_ops = &cm_ops;
}

void tide_cm_ep_destroy(struct tide_cm_ep *cm)
{
	assert(!cm->by_incarnation.count);
	tide_bound_destroy(cm->ep);
	tide_listener_close(&cm->listener);
	tide_hash_destroy(&cm->by_incarnation);
}

static int route_by_av(struct tide_ep *ep, fi_addr_t dest, struct tide_conn **conn,
		       uint8_t *context)
{
	struct tide_av_entry *entry = tide_av_at(ep->av, dest);
	struct tide_peer *peer;

	if (!entry || tide_av_context(ep->av, dest) >= TIDE_CONTEXTS_MAX)
		return -FI_EINVAL;
	if (entry->addr.auth_key &&
	    !tide_keyring_find(&ep->cm->identity.keyring, entry->addr.auth_key))
		return -FI_EINVAL;
	*context = (uint8_t) tide_av_context(ep->av, dest);
	peer = tide_peer_of_entry(ep->av, entry);
	if (!peer)
		return -FI_ENOMEM;
	*conn = tide_ep_conn_to(ep, peer);
	if (!*conn)
		*conn = tide_cm_conn_create(ep, peer, TIDE_CONN_TWO_WAY);
	if (!*conn)
		return -FI_ENOMEM;
	if ((*conn)->gate > TIDE_GATE_SHUT)
		return 0;
	if (!(*conn)->link.epoch && tide_conn_is_barred(*conn))
		return -TIDE_FI_EFIREWALLADDR;
	tide_conn_want(*conn);
	return 0;
}

int tide_cm_route(struct tide_ep *ep, fi_addr_t dest, struct tide_conn **conn, uint8_t *context)
{
	/*
	 * Only a thread that runs on during exit() can send on a closing RDM endpoint. It gets
	 * -FI_EAGAIN, since an error might make it abort the process.
	 */
	if (tide_unlikely(ep->closing))
		return ep->av ? -FI_EAGAIN : -FI_EOPBADSTATE;
	if (ep->av)
		return route_by_av(ep, dest, conn, context);
	*conn = tide_list_first(&ep->conns, struct tide_conn, of_ep);
	*context = 0;
	return *conn && (*conn)->link.state != TIDE_LINK_IDLE ? 0 : -FI_EOPBADSTATE;
}
