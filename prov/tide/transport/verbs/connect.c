/* Connects a queue pair through librdmacm, on behalf of one handshake. */
#include "transport/socket.h"
#include "transport/verbs/qp.h"
#include "util/log.h"
#include "util/netif.h"

#define RESOLVE_MS 2000

/* Seven tries of 4.096 us << 17 each: a dead path fails in about four seconds. */
#define ACK_TIMEOUT 17
#define RETRIES 6

/* A peer that has no buffer for us may be stopped, which is for the link's timeout to judge. */
#define RETRY_FOR_EVER 7

static int checked(int result)
{
	return result ? -errno : 0;
}

static int listen_beside(struct tide_verbs *verbs, const struct tide_offer *offer,
			 struct tide_addr *address)
{
	struct tide_addr ours, theirs;
	int ret = tide_socket_ends(offer->socket, &ours, &theirs);

	if (!ret)
		ret = tide_verbs_choose_device(verbs, &ours, offer->confined, &verbs->listener);
	if (!ret)
		ret = checked(rdma_listen(verbs->listener, 0));
	return ret ? ret
		   : tide_addr_from_sockaddr(address, rdma_get_local_addr(verbs->listener),
					     sizeof(union tide_sockaddr));
}

static void log_failure(const char *why)
{
	tide_info(EP_CTRL, "cannot set up an RDMA queue pair: %s\n", why);
}

int tide_verbs_offer(const struct tide_offer *offer, void **state, struct tide_path_half *ours)
{
	struct tide_verbs_terms terms = {.token = 0};
	struct tide_verbs *verbs = NULL;
	int ret = tide_verbs_create(offer->iface, &verbs);

	if (!ret && !tide_carrier_prepare(&verbs->carrier, offer->iface))
		ret = -ENOMEM;
	if (!ret && !offer->dialler)
		ret = listen_beside(verbs, offer, &terms.address);
	if (!ret) {
		verbs->tos = offer->tos;
		terms.token = verbs->token;
		terms.link_layer = verbs->link_layer;
		memcpy(ours->info, &terms, sizeof(terms));
		*state = verbs;
		return 0;
	}
	log_failure(fi_strerror(-ret));
	if (verbs)
		tide_verbs_abandon(verbs);
	return ret;
}

static void tell_waiter(struct tide_verbs *verbs)
{
	struct tide_path_waiter *waiter = verbs->waiter;

	verbs->waiter = NULL;
	tide_verbs_set_timer(verbs, TIDE_NEVER, NULL);
	waiter->done(waiter, verbs->connected);
}

static void time_is_up(struct tide_timer *timer)
{
	struct tide_verbs *verbs = tide_container(timer, struct tide_verbs, timer);

	if (!verbs->failed)
		log_failure("the peer's device does not answer");
	tell_waiter(verbs);
}

/* The waiter is called from the timer, since it may abandon the pair. */
void tide_verbs_give_up(struct tide_verbs *verbs, const char *why)
{
	log_failure(why);
	tide_verbs_halt(verbs);
	if (verbs->waiter)
		tide_verbs_set_timer(verbs, 0, time_is_up);
}

static int resolve_address(struct tide_verbs *verbs)
{
	const struct tide_addr *to = &verbs->theirs.address;
	struct tide_netif route;
	union tide_sockaddr sockaddr;
	int ret = tide_sockaddr_size(to->family) ? tide_netif_route(to, &route) : -EPROTO;

	if (!ret)
		ret = tide_verbs_choose_device(verbs, &route.addr, false, &verbs->id);
	if (ret)
		return ret;
	tide_addr_to_sockaddr(to, &sockaddr);
	return checked(rdma_resolve_addr(verbs->id, NULL, &sockaddr.any, RESOLVE_MS));
}

int tide_verbs_join(void *state, const struct tide_path_half *theirs,
		    struct tide_path_waiter *waiter)
{
	struct tide_verbs *verbs = state;
	int ret;

	memcpy(&verbs->theirs, theirs->info, sizeof(verbs->theirs));
	if (verbs->listener)
		return 0;
	verbs->waiter = waiter;
	tide_verbs_set_timer(verbs,
			     tide_progress_now(tide_verbs_progress(verbs)) + waiter->timeout_ms,
			     time_is_up);
	ret = resolve_address(verbs);
	if (ret)
		tide_verbs_give_up(verbs, fi_strerror(-ret));
	return -EINPROGRESS;
}

/* A kernel without this option keeps the fabric's own timeout. */
static void set_ack_timeout(struct rdma_cm_id *id)
{
	rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){ACK_TIMEOUT},
			sizeof(uint8_t));
}

/* The route depends on the traffic class: on InfiniBand, the subnet manager maps it to a level. */
static int resolve_route(struct tide_verbs *verbs)
{
	set_ack_timeout(verbs->id);
	if (verbs->tos && rdma_set_option(verbs->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS,
					  &verbs->tos, sizeof(verbs->tos)))
		return -errno;
	return checked(rdma_resolve_route(verbs->id, RESOLVE_MS));
}

static struct rdma_conn_param parameters_of(const struct tide_verbs *verbs)
{
	return (struct rdma_conn_param){
		.private_data = &verbs->theirs.token,
		.private_data_len = sizeof(verbs->theirs.token),
		.responder_resources = (uint8_t) verbs->out.read_depth,
		.initiator_depth = (uint8_t) verbs->out.read_depth,
		.retry_count = RETRIES,
		.rnr_retry_count = RETRY_FOR_EVER,
		.srq = !verbs->bank,
		.qp_num = verbs->qp->qp_num,
	};
}

static int send_request(struct tide_verbs *verbs)
{
	struct rdma_conn_param parameters;
	int ret = tide_verbs_make_queue_pair(verbs);

	if (ret)
		return ret;
	parameters = parameters_of(verbs);
	return checked(rdma_connect(verbs->id, &parameters));
}

static int send_reply(struct tide_verbs *verbs)
{
	struct rdma_conn_param parameters;
	int ret = tide_verbs_make_queue_pair(verbs);

	set_ack_timeout(verbs->id);
	if (!ret)
		ret = tide_verbs_make_ready(verbs);
	if (ret)
		return ret;
	parameters = parameters_of(verbs);
	return checked(rdma_accept(verbs->id, &parameters));
}

static int take_request(struct tide_verbs *verbs, struct rdma_cm_id *id, bool has_token)
{
	int ret = 0;

	/* A request without the token must not close the listener on the real peer. */
	if (has_token && !verbs->failed) {
		rdma_destroy_id(verbs->listener);
		verbs->listener = NULL;
		verbs->id = id;
		ret = send_reply(verbs);
		verbs->connected = !ret;
		if (!ret)
			return 0;
		verbs->id = NULL;
	}
	rdma_reject(id, NULL, 0);
	rdma_destroy_id(id);
	return ret;
}

static int take_reply(struct tide_verbs *verbs, bool has_token)
{
	int ret = has_token ? tide_verbs_make_ready(verbs) : -EACCES;

	if (!ret)
		ret = checked(rdma_establish(verbs->id));
	if (ret) {
		rdma_reject(verbs->id, NULL, 0);
		return ret;
	}
	verbs->connected = true;
	tell_waiter(verbs);
	return 0;
}

/* An event is acknowledged before it is acted on, or destroying its identifier would block. */
struct cm_event {
	enum rdma_cm_event_type type;
	struct rdma_cm_id *id;
	bool has_token;
};

static int advance(struct tide_verbs *verbs, const struct cm_event *cm_event)
{
	if (cm_event->type == RDMA_CM_EVENT_CONNECT_REQUEST)
		return take_request(verbs, cm_event->id, cm_event->has_token);
	if (verbs->failed)
		return 0;
	switch (cm_event->type) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return resolve_route(verbs);
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return send_request(verbs);
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		return take_reply(verbs, cm_event->has_token);
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
	case RDMA_CM_EVENT_UNREACHABLE:
		return verbs->connected ? 0 : -EHOSTUNREACH;
	case RDMA_CM_EVENT_CONNECT_ERROR:
	case RDMA_CM_EVENT_REJECTED:
		return verbs->connected ? 0 : -ECONNREFUSED;
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		return -ENODEV;
	default: /* the socket tells of a disconnection, and says more */
		return 0;
	}
}

static bool has_token(const struct tide_verbs *verbs, const struct rdma_conn_param *theirs)
{
	return theirs->private_data_len >= sizeof(verbs->token) &&
	       !memcmp(theirs->private_data, &verbs->token, sizeof(verbs->token));
}

void tide_verbs_handle_cm_events(struct tide_watch *watch, uint32_t events)
{
	struct tide_verbs_iface *iface = tide_container(watch, struct tide_verbs_iface, cm_events);
	struct rdma_cm_event *event;

	(void) events;
	while (!rdma_get_cm_event(iface->cm_channel, &event)) {
		struct tide_verbs *verbs = event->id->context;
		struct cm_event cm_event = {event->event, event->id,
					    has_token(verbs, &event->param.conn)};
		int ret;

		rdma_ack_cm_event(event);
		ret = advance(verbs, &cm_event);
		if (ret)
			tide_verbs_fail(verbs, fi_strerror(-ret));
	}
}
