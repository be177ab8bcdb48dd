/* FI_AV_AUTH_KEY: one endpoint under several authorization keys, with sections A and P for it. */
#include <string.h>

#include "contract/api/version.h"
#include "contract/fault/sockets.h"
#include "contract/fault/sweep.h"
#include "contract/harness/fixture.h"

#define AUTH_KEY TIDE_FI_AUTH_KEY
#define RED "the red tide"
#define BLUE "the blue tide"
#define LATE "the late tide"

static void ask_for_keys(struct fi_info *hints)
{
	hints->domain_attr->auth_key_size = TIDE_FI_AV_AUTH_KEY;
}

static const struct tide_ops_av *ops_of(const struct node *node)
{
	return (const void *) node->av->ops;
}

/* Takes the hints, and returns how many keys an endpoint may have, or 0 if they are refused. */
static size_t keys_granted(uint32_t version, struct fi_info *hints)
{
	struct fi_info *info = NULL;
	size_t count = 0;

	if (!fi_getinfo(version, NULL, NULL, 0, hints, &info)) {
		CHECK_EQ(info->domain_attr->auth_key_size, TIDE_FI_AV_AUTH_KEY);
		CHECK_TRUE(info->domain_attr->caps & FI_DIRECTED_RECV ||
			   !(info->caps & FI_DIRECTED_RECV));
		memcpy(&count, (char *) info->domain_attr + TIDE_DOMAIN_ATTR_TAIL, sizeof(count));
	}
	fi_freeinfo(hints);
	fi_freeinfo(info);
	return count;
}

TEST(av_auth_key, is_refused_by_an_older_api_and_an_ordinary_domain)
{
	struct node *self = node_open(CONFIG());
	fi_addr_t handle = 0;

	CHECK_EQ(keys_granted(TEST_VERSION, hints_for(CONFIG(.adjust = ask_for_keys))), 0);
	CHECK_EQ(ops_of(self)->insert_auth_key(self->av, RED, 1, &handle, 0), -FI_EINVAL);
	CHECK_EQ(fi_av_insert(self->av, &self->name, 1, &handle, AUTH_KEY, NULL), -FI_EINVAL);
	CHECK_EQ(fi_av_remove(self->av, &handle, 1, AUTH_KEY), -FI_EINVAL);
	CHECK_EQ(op_try(op_new(self, OP_RECV, XFER(.flags = AUTH_KEY))), -FI_EINVAL);
}

#ifdef HAVE_LIBSODIUM

#define KEYED(...) CONFIG_2(.bare = true, .adjust = ask_for_keys, __VA_ARGS__)

static fi_addr_t insert_key(struct node *node, const char *key)
{
	fi_addr_t handle;

	CHECK_OK(ops_of(node)->insert_auth_key(node->av, key, strlen(key), &handle, 0));
	return handle;
}

static int remove_key(struct node *node, fi_addr_t handle)
{
	return fi_av_remove(node->av, &handle, 1, AUTH_KEY);
}

static fi_addr_t insert_under(struct node *node, const struct node *peer, fi_addr_t handle)
{
	CHECK_EQ(fi_av_insert(node->av, &peer->name, 1, &handle, AUTH_KEY, NULL), 1);
	return handle;
}

static void enable(struct node *node)
{
	struct fid_ep *ep;

	CHECK_OK(fi_endpoint(node->domain, node->info, &ep, NULL));
	node_enable(node, ep);
	node_name(node, &ep->fid);
}

/* An endpoint with two keys. */
struct server {
	struct node *node;
	fi_addr_t red, blue;
};

static struct server server_open(struct config config)
{
	struct server server = {.node = node_open(config)};

	server.red = insert_key(server.node, RED);
	server.blue = insert_key(server.node, BLUE);
	enable(server.node);
	return server;
}

/* An ordinary endpoint with that key, or none, which knows the server as index 0. */
static struct node *client_of(struct server server, const char *key)
{
	struct node *client;

	setting("FI_TIDE_AUTH_KEY", key);
	client = node_spawn(CONFIG());
	setting("FI_TIDE_AUTH_KEY", NULL);
	insert_peer(client, server.node);
	return client;
}

static struct op *post_for_key(struct node *node, fi_addr_t handle, struct xfer xfer)
{
	xfer.addr = handle;
	xfer.flags |= AUTH_KEY;
	return post_recv(node, xfer);
}

TEST(av_auth_key, a_sender_is_found_by_its_address_alone)
{
	struct server server = server_open(KEYED());
	struct node *client = client_of(server, BLUE);
	struct fid *snapshot;

	deliver(client, XFER(.size = SMALL));
	CHECK_OK(fi_tide_peer_query_name(server.node->ep, &client->name, client->name_size, 0,
					 &snapshot));
	CHECK_OK(fi_close(snapshot));
}

static void expect_key(struct node *node, fi_addr_t addr, const char *key)
{
	char found[64] = "";
	size_t size = 3;

	CHECK_OK(ops_of(node)->lookup_auth_key(node->av, addr, found, &size));
	CHECK_TRUE(size == strlen(key) && strlen(found) == 3);
	CHECK_OK(ops_of(node)->lookup_auth_key(node->av, addr, found, &size));
	CHECK_OK(strcmp(found, key));
}

TEST(av_auth_key, is_for_rdm_endpoints_that_have_no_key_of_their_own)
{
	struct node *self = node_open(KEYED()), *ordinary = node_open(CONFIG_2());
	struct fi_info *hints = hints_for(KEYED());
	struct fid_ep *ep;

	hints->ep_attr->auth_key_size = 1;
	CHECK_EQ(keys_granted(VERSION_2, hints), 0);
	CHECK_EQ(keys_granted(VERSION_2, hints_for(KEYED(.type = FI_EP_MSG, .caps = FI_MSG))), 0);
	CHECK_EQ(fi_endpoint(ordinary->domain, self->info, &ep, NULL), -FI_EINVAL);
	ordinary->info->ep_attr->type = FI_EP_MSG;
	ordinary->info->caps = ordinary->info->tx_attr->caps = ordinary->info->rx_attr->caps =
		FI_MSG;
	CHECK_EQ(fi_endpoint(self->domain, ordinary->info, &ep, NULL), -FI_EINVAL);

	CHECK_OK(fi_endpoint(self->domain, self->info, &self->ep, NULL));
	CHECK_OK(fi_ep_bind(self->ep, &self->av->fid, 0));
	CHECK_OK(fi_ep_bind(self->ep, &self->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK_EQ(fi_enable(self->ep), -FI_EINVAL);
	insert_key(self, RED);
	CHECK_OK(fi_enable(self->ep));
}

TEST(av_auth_key, an_endpoint_has_as_many_keys_as_max_ep_auth_key_says)
{
	size_t count = keys_granted(need_version_2(), hints_for(KEYED()));
	struct server server = {.node = node_open(KEYED())};
	struct node *self = server.node;
	fi_addr_t handle;

	CHECK_TRUE(count > 1);
	for (size_t i = 1; i < count; i++)
		CHECK_OK(ops_of(self)->insert_auth_key(self->av, &i, sizeof(i), &handle, 0));
	server.red = insert_key(self, RED);
	CHECK_EQ(ops_of(self)->insert_auth_key(self->av, BLUE, strlen(BLUE), &handle, 0),
		 -FI_ENOSPC);
	enable(self);
	deliver(client_of(server, RED), XFER(0));
	expect_done(post_for_key(self, server.red, XFER(0)));
}

TEST(av_auth_key, A1_A2_A3_keys_and_entries_are_counted_looked_up_and_removed)
{
	struct node *self = node_open(KEYED()), *peer = node_open(CONFIG());
	fi_addr_t red = insert_key(self, RED), blue = insert_key(self, BLUE), addr = red;
	fi_addr_t both[] = {blue, red};

	CHECK_EQ(fi_av_insert(self->av, &peer->name, 1, &addr, 0, NULL), -FI_EINVAL);
	CHECK_EQ(fi_av_insert(self->av, &peer->name, 1, &addr, AUTH_KEY | FI_AV_USER_ID, NULL),
		 -FI_EINVAL);
	CHECK_EQ(insert_under(self, peer, blue), 0);
	CHECK_EQ(insert_under(self, peer, red), 1);
	CHECK_EQ(insert_under(self, peer, red), 1);
	expect_key(self, 0, BLUE);
	expect_key(self, 1, RED);
	expect_key(self, red, RED);
	expect_key(self, blue, BLUE);
	CHECK_EQ(remove_peer(self, red), -FI_EINVAL);

	CHECK_OK(remove_peer(self, 0));
	CHECK_EQ(fi_av_remove(self->av, both, 2, AUTH_KEY), -FI_EBUSY);
	CHECK_EQ(insert_key(self, BLUE), blue);
	CHECK_OK(remove_key(self, blue));
	expect_key(self, blue, BLUE);
	CHECK_OK(remove_key(self, blue));
	CHECK_EQ(remove_key(self, blue), -FI_EINVAL);
	CHECK_EQ(ops_of(self)->lookup_auth_key(self->av, blue, NULL, &(size_t){0}), -FI_EINVAL);
	addr = blue;
	CHECK_EQ(fi_av_insert(self->av, &peer->name, 1, &addr, AUTH_KEY, NULL), 0);
	CHECK_EQ(insert_key(self, LATE), blue);

	enable(self);
	CHECK_EQ(remove_key(self, blue), -FI_EBUSY);
	CLOSE(self->ep);
	CHECK_OK(remove_key(self, blue));
}

TEST(av_auth_key, L9_only_the_keys_that_an_endpoint_was_enabled_with_get_links)
{
	static const char *const refused[] = {NULL, LATE, "the wrong tide"};
	struct server server;
	struct node *red, *blue;
	fi_addr_t late;

	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", SHORT_MS);
	server = server_open(KEYED());
	late = insert_key(server.node, LATE);
	for (size_t i = 0; i < COUNT_OF(refused); i++) {
		struct node *client = client_of(server, refused[i]);

		expect_unreachable(post_send(client, XFER(0)));
		expect_unreachable(post_send(
			server.node, XFER(.addr = insert_under(server.node, client, server.red))));
		CHECK_EQ(op_try(op_new(server.node, OP_SEND,
				       XFER(.addr = insert_under(server.node, client, late)))),
			 -FI_EINVAL);
	}
	expect_no_message(server.node, 0);

	setting("FI_TIDE_CONNECT_TIMEOUT_MS", NULL);
	server = server_open(KEYED());
	red = client_of(server, RED);
	blue = client_of(server, BLUE);
	exchange(red, 0, server.node, LARGE);
	exchange(server.node, insert_under(server.node, red, server.red), red, LARGE);
	exchange(server.node, insert_under(server.node, blue, server.blue), blue, LARGE);
	exchange(blue, 0, server.node, LARGE);
	expect_path(server.node, 0);
	expect_path(server.node, 1);
}

TEST(av_auth_key, A4_a_receive_for_a_key_takes_only_that_keys_messages_in_posting_order)
{
	for (unsigned way = 0; way < 4; way++) {
		struct server server = server_open(KEYED(.srx = way & 1));
		struct node *self = server.node, *red = client_of(server, RED),
			    *blue = client_of(server, BLUE);
		struct xfer xfer = {.addr = ANY, .size = SMALL, .untagged = way & 2};
		struct op *first = post_for_key(self, server.blue, xfer),
			  *any = post_recv(self, xfer);
		struct op *second = post_for_key(self, server.blue, xfer);

		for (uint64_t seed = 1; seed <= 6; seed++) {
			/* An insert changes what the peer is called, but not its key. */
			if (seed == 5)
				CHECK_EQ(insert_under(self, blue, server.blue), 0);
			deliver(seed <= 3 ? red : blue,
				XFER(.size = SMALL, .seed = seed, .untagged = way & 2));
		}
		expect_payload(any, SMALL, 1);
		CHECK_EQ(expect_payload(first, SMALL, 4)->source, FI_ADDR_NOTAVAIL);
		CHECK_EQ(expect_payload(second, SMALL, 5)->source, 0);
		expect_payload(post_for_key(self, server.blue, xfer), SMALL, 6);
		expect_error(post_for_key(self, server.blue, XFER(.flags = FI_PEEK)), FI_ENOMSG);
		expect_payload(post_for_key(self, server.red, xfer), SMALL, 2);
		expect_payload(post_for_key(self, ANY, xfer), SMALL, 3);
		CHECK_EQ(op_try(op_new(self, OP_RECV, XFER(.addr = 0, .flags = AUTH_KEY))),
			 -FI_EINVAL);
	}
}

/* The other end numbers the keys the other way round. With `to_self` there is no other end. */
static void talk_under_both_keys(bool to_self)
{
	struct server one = server_open(KEYED()), two = one;
	struct op *receives[2];

	if (!to_self) {
		two.node = node_open(KEYED());
		two.blue = insert_key(two.node, BLUE);
		two.red = insert_key(two.node, RED);
		enable(two.node);
		insert_under(two.node, one.node, two.red);
		insert_under(two.node, one.node, two.blue);
	}
	insert_under(one.node, two.node, one.red);
	insert_under(one.node, two.node, one.blue);
	for (unsigned round = 0; round < 4; round++) {
		struct node *from = round % 2 ? two.node : one.node,
			    *to = round % 2 ? one.node : two.node;
		size_t size = round < 2 ? SMALL : LARGE;

		for (fi_addr_t addr = 0; addr < 2; addr++)
			receives[addr] = post_recv(to, XFER(.addr = addr, .size = size));
		for (fi_addr_t addr = 2; addr--;)
			post_send(from, XFER(.addr = addr, .size = size, .seed = addr));
		for (fi_addr_t addr = 0; addr < 2; addr++)
			CHECK_EQ(expect_payload(receives[addr], size, addr)->source, addr);
	}
	for (fi_addr_t addr = 0; addr < 2; addr++) {
		receives[addr] = post_recv(one.node, XFER(.addr = addr, .size = SMALL));
		deliver(two.node, XFER(.addr = addr, .tag = 1, .size = SMALL, .seed = addr));
	}
	CHECK_OK(remove_peer(one.node, 0));
	expect_cancelled(receives[0]);
	expect_payload(post_recv(one.node, XFER(.addr = ANY, .tag = 1, .size = SMALL)), SMALL, 1);
	post_send(two.node, XFER(.addr = 1, .size = SMALL, .seed = 2));
	expect_payload(receives[1], SMALL, 2);
}

TEST(av_auth_key, A5_P1_P2_one_address_under_two_keys_is_two_peers)
{
	talk_under_both_keys(false);
}

TEST(av_auth_key, A5_P1_P2_so_is_the_endpoints_own_address)
{
	talk_under_both_keys(true);
}

TEST(av_auth_key, L2_each_link_resumes_under_its_own_key)
{
	struct node *clients[2];
	struct server server;

	setting("FI_TIDE_TRANSPORTS", "tcp");
	server = server_open(KEYED());
	for (fi_addr_t i = 0; i < 2; i++) {
		clients[i] = client_of(server, i ? BLUE : RED);
		CHECK_EQ(insert_under(server.node, clients[i], i ? server.blue : server.red), i);
		exchange(clients[i], 0, server.node, SMALL);
	}
	for (fi_addr_t i = 0; i < 2; i++) {
		uint64_t epoch = peer_value(server.node, i, FI_TIDE_PEER_EPOCH);

		CHECK_TRUE(sever(i ? clients[i] : server.node) > 0);
		exchange(server.node, i, clients[i], LARGE);
		exchange(clients[i], 0, server.node, LARGE);
		CHECK_EQ(peer_value(server.node, i, FI_TIDE_PEER_EPOCH), epoch);
	}
}

TEST(av_auth_key, P1_P3_P5_a_receive_for_a_key_outlives_a_peer_unless_that_is_filling_it)
{
	struct server server = server_open(KEYED());
	struct node *self = server.node, *red = client_of(server, RED);
	struct op *half = post_for_key(self, server.red, XFER(.size = BULK));
	struct op *kept = post_for_key(self, server.red, XFER(.size = SMALL, .tag = 1)), *send;

	exchange(self, insert_under(self, red, server.red), red, SMALL);
	send = half_fill(red, half);
	CHECK_OK(remove_peer(self, 0));
	expect_cancelled(half);
	op_drop_buffer(half);
	pair_hold((struct pair){self, red}, false);
	expect_error(send, FI_ECONNRESET);
	post_send(red, XFER(.size = SMALL, .tag = 1, .seed = 1));
	CHECK_EQ(expect_payload(kept, SMALL, 1)->source, FI_ADDR_NOTAVAIL);
}

TEST(av_auth_key, P1_removing_a_key_cancels_its_receives)
{
	struct server server = server_open(KEYED());
	fi_addr_t late = insert_key(server.node, LATE);
	struct op *cancelled = post_for_key(server.node, late, XFER(0));
	struct op *kept = post_for_key(server.node, server.red, XFER(0));

	CHECK_OK(remove_key(server.node, late));
	expect_cancelled(cancelled);
	post_send(client_of(server, RED), XFER(0));
	expect_done(kept);
}

/* The harness's error entries are too short for src_addr, so this reads the CQ itself. */
static fi_addr_t key_of_unknown(struct node *self, struct node *client)
{
	struct tide_cq_err_entry error = {0};

	node_hold(self, true);
	post_recv(self, XFER(.addr = ANY));
	post_send(client, XFER(0));
	AWAIT(fi_cq_read(self->cq, &error, 1) == -FI_EAVAIL);
	CHECK_EQ(fi_cq_readerr(self->cq, (struct fi_cq_err_entry *) &error, 0), 1);
	CHECK_EQ(error.err, FI_EADDRNOTAVAIL);
	CHECK_OK(memcmp(error.err_data, &client->name, client->name_size));
	return error.src_addr;
}

TEST(av_auth_key, A4_FI_SOURCE_ERR_names_the_key_by_its_handle_or_its_user_id)
{
	const uint64_t caps = DEFAULT_CAPS | FI_SOURCE_ERR | FI_AV_USER_ID;
	struct server server = server_open(KEYED(.caps = caps));
	struct node *blue;

	CHECK_EQ(key_of_unknown(server.node, client_of(server, RED)), server.red);
	CHECK_EQ(key_of_unknown(server.node, client_of(server, BLUE)), server.blue);
	CHECK_EQ(ops_of(server.node)->set_user_id(server.node->av, server.red, 7, AUTH_KEY),
		 -FI_EINVAL);

	server = server_open(KEYED(.caps = caps, .av_flags = FI_AV_USER_ID));
	blue = client_of(server, BLUE);
	CHECK_EQ(key_of_unknown(server.node, blue), FI_ADDR_NOTAVAIL);
	CHECK_OK(ops_of(server.node)->set_user_id(server.node->av, server.blue, 7, AUTH_KEY));
	CHECK_EQ(key_of_unknown(server.node, blue), 7);
}

static uint64_t memory[SMALL / sizeof(uint64_t)];

static int register_for(struct node *node, struct tide_mr_auth_key key, uint64_t flags,
			struct fid_mr **mr)
{
	struct fi_mr_attr attr = {.mr_iov = &(struct iovec){memory, sizeof(memory)},
				  .iov_count = 1,
				  .access = REMOTE_ACCESS,
				  .auth_key_size = sizeof(key),
				  .auth_key = (uint8_t *) &key};

	return fi_mr_regattr(node->domain, &attr, flags, mr);
}

static void expect_access(struct node *client, bool allowed)
{
	int err = allowed ? 0 : FI_EACCES;

	memset(memory, BLANK, sizeof(memory));
	expect_error(post_write(client, XFER(.size = SMALL, .seed = 1)), err);
	expect_error(post_read(client, XFER(.size = SMALL)), err);
	expect_error(post_fetch_add(client, XFER(.size = SMALL)), err);
	CHECK_TRUE(allowed ? payload_matches(memory, SMALL, 1) : bytes_are(memory, SMALL, BLANK));
}

TEST(av_auth_key, S4_a_region_is_for_all_keys_or_one_key_or_one_peer)
{
	struct server server = server_open(KEYED());
	struct node *self = server.node;
	struct node *clients[] = {client_of(server, RED), client_of(server, RED),
				  client_of(server, BLUE)};
	const fi_addr_t sources[] = {insert_under(self, clients[0], server.red), server.red, ANY};
	struct fid_mr *mr;

	for (size_t i = 0; i < COUNT_OF(sources); i++) {
		CHECK_OK(register_for(self, (struct tide_mr_auth_key){self->av, sources[i]},
				      i == 1 ? AUTH_KEY : 0, &mr));
		for (size_t j = 0; j < COUNT_OF(clients); j++) {
			check_case("scope %zu, client %zu", i, j);
			expect_access(clients[j], j <= i);
		}
		CLOSE(mr);
	}
	CHECK_OK(register_for(self, (struct tide_mr_auth_key){self->av, 0}, 0, &mr));
	CHECK_OK(remove_peer(self, 0));
	CHECK_EQ(insert_under(self, clients[1], server.red), 0);
	expect_access(clients[1], false);
	CLOSE(mr);
	CHECK_EQ(register_for(self, (struct tide_mr_auth_key){self->av, 1}, 0, &mr), -FI_EINVAL);
	CHECK_EQ(register_for(self, (struct tide_mr_auth_key){self->av, 0}, AUTH_KEY, &mr),
		 -FI_EINVAL);
	CHECK_EQ(register_for(self, (struct tide_mr_auth_key){NULL, ANY}, 0, &mr), -FI_EINVAL);
	CHECK_EQ(fi_mr_reg(self->domain, memory, SMALL, REMOTE_ACCESS, 0, 0, 0, &mr, NULL),
		 -FI_EINVAL);
}

TEST(av_auth_key, S4_a_region_has_and_holds_the_keys_that_its_av_had)
{
	struct server server = {.node = node_open(KEYED())};
	struct node *self = server.node, *red;
	struct fid_av *other;
	struct fid_mr *mr;
	fi_addr_t handle;

	server.red = insert_key(self, RED);
	CHECK_OK(register_for(self, (struct tide_mr_auth_key){self->av, ANY}, 0, &mr));
	CHECK_EQ(remove_key(self, server.red), -FI_EBUSY);
	insert_key(self, BLUE);
	enable(self);
	red = client_of(server, RED);
	expect_access(red, true);
	expect_access(client_of(server, BLUE), false);
	CLOSE(mr);

	CHECK_OK(fi_av_open(self->domain, &(struct fi_av_attr){0}, &other, NULL));
	CHECK_OK(ops_of(self)->insert_auth_key(other, LATE, strlen(LATE), &handle, 0));
	CHECK_EQ(handle, server.red);
	CHECK_OK(register_for(self, (struct tide_mr_auth_key){other, ANY}, 0, &mr));
	expect_access(red, false);
	CHECK_EQ(fi_close(&other->fid), -FI_EBUSY);
	CLOSE(mr);
	CLOSE(other);
}

TEST(av_auth_key, keys_serve_for_encryption_and_are_wiped_with_the_table)
{
	struct server server;
	struct node *client;

	watch_for_secret(RED);
	if (expected_path() == FI_TIDE_PATH_VERBS) /* which encryption rules out */
		setting("FI_TIDE_TRANSPORTS", "tcp");
	setting("FI_TIDE_ENCRYPT", "yes");
	server = server_open(KEYED());
	client = client_of(server, RED);
	exchange(server.node, insert_under(server.node, client, server.red), client, LARGE);
	nodes_close_all();
	CHECK_EQ(blocks_freed_unwiped(), 0);
}

#else

TEST(av_auth_key, is_refused_by_a_build_that_cannot_check_a_key)
{
	CHECK_EQ(keys_granted(need_version_2(), hints_for(CONFIG(.adjust = ask_for_keys))), 0);
}

#endif
