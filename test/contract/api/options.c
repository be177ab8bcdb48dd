/* Endpoint options, aliases, raw keys and the other control calls. */
#include <poll.h>

#include "contract/cm/fixture.h"

/* libfabric 1.17's headers end before these. */
enum {
	OPT_SHARED_MEMORY_PERMITTED = FI_OPT_XPU_TRIGGER + 2,
	OPT_FIRST_LIMIT, /* FI_OPT_MAX_MSG_SIZE */
	OPT_LAST_LIMIT = OPT_FIRST_LIMIT + 7
};

static struct fid_ep *endpoint_on(struct node *node)
{
	CHECK_OK(fi_endpoint(node->domain, node->info, &node->ep, NULL));
	return node->ep;
}

static int set_size(struct fid_ep *ep, int name, size_t value)
{
	return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, name, &value, sizeof(value));
}

static size_t get_size(struct fid_ep *ep, int name)
{
	size_t value, size = sizeof(value);

	CHECK_OK(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, name, &value, &size));
	return value;
}

static int permit_shm(struct fid_ep *ep, bool permitted)
{
	return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, OPT_SHARED_MEMORY_PERMITTED, &permitted,
			 sizeof(permitted));
}

TEST(options, each_size_limit_reads_back)
{
	struct fid_ep *ep = endpoint_on(node_open(CONFIG(.bare = true)));

	for (int name = OPT_FIRST_LIMIT; name <= OPT_LAST_LIMIT; name++) {
		CHECK_EQ(set_size(ep, name, get_size(ep, name) + 1), -FI_EINVAL);
		CHECK_OK(set_size(ep, name, (size_t) name));
	}
	for (int name = OPT_FIRST_LIMIT; name <= OPT_LAST_LIMIT; name++)
		CHECK_EQ(get_size(ep, name), name);
}

TEST(options, the_multi_receive_minimum_survives_binding_a_shared_context)
{
	struct node *self = node_open(CONFIG(.bare = true, .srx = true));
	struct node *other = node_open(CONFIG(.bare = true, .srx = true, .beside = self));

	CHECK_OK(set_size(endpoint_on(self), FI_OPT_MIN_MULTI_RECV, 1000));
	node_enable(self, self->ep);
	node_enable(other, endpoint_on(other));
	CHECK_EQ(get_size(self->ep, FI_OPT_MIN_MULTI_RECV), 1000);
	CHECK_EQ(get_size(self->srx, FI_OPT_MIN_MULTI_RECV), 1000);
}

TEST(options, shared_memory_can_be_forbidden_for_links_in_either_direction)
{
	setting("FI_TIDE_TRANSPORTS", "shm,tcp");
	for (unsigned way = 0; way < 4; way++) {
		struct node *self = node_open(CONFIG(.bare = true)), *peer = node_open(CONFIG());

		CHECK_OK(permit_shm(endpoint_on(self), false));
		if (way & 2)
			CHECK_OK(permit_shm(self->ep, true));
		node_enable(self, self->ep);
		node_name(self, &self->ep->fid);
		CHECK_EQ(permit_shm(self->ep, false), -FI_EOPBADSTATE);
		insert_peer(self, peer);
		insert_peer(peer, self);
		exchange(way & 1 ? self : peer, 0, way & 1 ? peer : self, SMALL);
		CHECK_EQ(peer_value(self, 0, FI_TIDE_PEER_PATH),
			 way & 2 ? FI_TIDE_PATH_SHM : FI_TIDE_PATH_TCP);
	}
	setting("FI_TIDE_TRANSPORTS", "shm");
	CHECK_EQ(permit_shm(endpoint_on(node_open(CONFIG(.bare = true))), false), -FI_EOPNOTSUPP);
}

static bool maps_shared_memory_for(struct pair pair)
{
	size_t before = usage_of(NULL).mappings;

	node_enable(pair.peer, pair.peer->ep);
	cm_complete(pair);
	exchange(pair.self, 0, pair.peer, SMALL);
	return usage_of(NULL).mappings > before;
}

TEST(options, a_connections_path_is_settled_by_the_passive_endpoint)
{
	setting("FI_TIDE_TRANSPORTS", "shm,tcp");
	for (unsigned way = 0; way < 2; way++) {
		struct node *server = node_open(CM_SERVER);
		bool permitted = way;
		struct pair pair;

		CHECK_OK(fi_passive_ep(server->fabric, server->info, &server->listener, NULL));
		CHECK_OK(fi_setopt(&server->listener->fid, FI_OPT_ENDPOINT,
				   OPT_SHARED_MEMORY_PERMITTED, &permitted, sizeof(permitted)));
		CHECK_OK(fi_pep_bind(server->listener, &server->eq->fid, 0));
		CHECK_OK(fi_listen(server->listener));
		node_name(server, &server->listener->fid);
		pair = cm_advance(node_open(CM_CLIENT), server, CM_REQUESTED);
		CHECK_EQ(permit_shm(endpoint_on(server), false), permitted ? -FI_EOPNOTSUPP : 0);
		CHECK_EQ(maps_shared_memory_for(pair), permitted);
	}
}

TEST(controls, an_alias_has_its_own_flags_and_holds_its_endpoint)
{
	struct node *self = node_open(CONFIG(.bare = true, .selective = true));
	struct node *peer = node_spawn(CONFIG());
	struct op *quiet = op_new(self, OP_SEND, XFER(.size = SMALL, .seed = 1));
	struct op *loud = op_new(self, OP_SEND, XFER(.size = SMALL, .seed = 2));
	struct fid_ep *ep = endpoint_on(self), *alias = NULL;

	CHECK_EQ(fi_ep_alias(ep, &alias, FI_TRANSMIT | FI_RECV), -FI_EINVAL);
	CHECK_OK(fi_ep_alias(ep, &alias, FI_TRANSMIT | FI_COMPLETION));
	node_enable(self, ep);
	node_name(self, &alias->fid);
	link_up(self, peer);
	CHECK_OK(fi_tsend(ep, quiet->buffer, SMALL, NULL, 0, 0, quiet));
	CHECK_OK(fi_tsend(alias, loud->buffer, SMALL, NULL, 0, 0, loud));
	expect_payload(post_recv(peer, XFER(.size = SMALL)), SMALL, 1);
	expect_payload(post_recv(peer, XFER(.size = SMALL)), SMALL, 2);
	expect_done(loud);
	expect_pending(quiet);
	self->rx = alias;
	exchange(peer, 0, self, SMALL);
	CHECK_EQ(fi_close(&ep->fid), -FI_EBUSY);
	CLOSE(alias);
}

TEST(controls, a_raw_key_maps_to_one_that_reaches_the_region)
{
	struct pair pair = pair_here(CONFIG(.mr_mode = FI_MR_VIRT_ADDR));
	struct region *region = region_open(pair.peer, SMALL, REMOTE_ACCESS, 77);
	uint64_t base, key;
	uint8_t raw[64];
	size_t size = 0;

	CHECK_EQ(fi_mr_raw_attr(region->mr, &base, NULL, &size, 0), -FI_ETOOSMALL);
	CHECK_EQ(size, pair.peer->info->domain_attr->mr_key_size);
	CHECK_OK(fi_mr_raw_attr(region->mr, &base, raw, &size, 0));
	CHECK_EQ(fi_mr_map_raw(pair.self->domain, base, raw, size - 1, &key, 0), -FI_EINVAL);
	CHECK_OK(fi_mr_map_raw(pair.self->domain, base, raw, size, &key, 0));
	expect_done(
		post_write(pair.self, XFER(.size = SMALL, .seed = 1, .key = key, .offset = base)));
	CHECK_TRUE(payload_matches(region->bytes, SMALL, 1));
	CHECK_OK(fi_mr_unmap_key(pair.self->domain, key));
}

TEST(controls, an_unspecified_wait_object_is_a_descriptor)
{
	struct pair pair = pair_apart(CONFIG(.wait = FI_WAIT_UNSPEC, .counters = true));
	struct node *self = pair.self;
	struct fid *fids[] = {&self->cq->fid, &self->rx_counter->fid};

	for (size_t i = 0; i < COUNT_OF(fids); i++) {
		struct op *receive = post_recv(self, XFER(.size = SMALL));
		struct pollfd wait = {.events = POLLIN};
		enum fi_wait_obj type;

		CHECK_OK(fi_control(fids[i], FI_GETWAITOBJ, &type));
		CHECK_EQ(type, FI_WAIT_FD);
		CHECK_OK(fi_control(fids[i], FI_GETWAIT, &wait.fd));
		AWAIT(!fi_trywait(self->fabric, &fids[i], 1));
		node_hold(self, true);
		post_send(pair.peer, XFER(.size = SMALL, .seed = i));
		CHECK_EQ(poll(&wait, 1, (int) scaled_time(DEADLINE_MS)), 1);
		node_hold(self, false);
		expect_payload(receive, SMALL, i);
	}
}

TEST(controls, a_counter_has_no_flags)
{
	struct fid *counter = &node_open(CONFIG(.counters = true))->tx_counter->fid;
	uint64_t flags = FI_COMPLETION;

	CHECK_EQ(fi_control(counter, FI_SETOPSFLAG, &flags), -FI_EBADFLAGS);
	CHECK_OK(fi_control(counter, FI_GETOPSFLAG, &flags));
	CHECK_EQ(flags, 0);
	CHECK_OK(fi_control(counter, FI_SETOPSFLAG, &flags));
}

TEST(controls, notices_may_be_asked_for_before_enabling_if_the_domain_has_the_eq)
{
	struct node *self = node_open(CONFIG(.bare = true)), *peer = node_spawn(CONFIG());
	struct fid_ep *ep = endpoint_on(self);
	struct fid_eq *eq = self->eq;

	CHECK_EQ(fi_tide_notices(ep, 1, 0), -FI_ENOEQ);
	CHECK_OK(fi_domain_bind(self->domain, &eq->fid, 0));
	CHECK_OK(fi_tide_notices(ep, 1, 0));
	CHECK_OK(fi_ep_bind(ep, &self->av->fid, 0));
	CHECK_OK(fi_ep_bind(ep, &self->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK_OK(fi_enable(ep));
	exchange(self, insert_peer(self, peer), peer, SMALL);
	expect_event(self, FI_TIDE_EVENT_LINK_UP);
	CLOSE(self->ep);
	CLOSE(self->cq);
	CLOSE(self->av);
	CLOSE(self->domain);
}
