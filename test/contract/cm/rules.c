/* Section M: connected endpoints. */
#include <string.h>

#include "contract/cm/fixture.h"

static struct pair reach(enum cm_stage stage)
{
	struct node *client = node_open(CM_CLIENT);

	return cm_advance(client, node_open(CM_SERVER), stage);
}

static size_t data_max(struct fid *fid)
{
	size_t max = 0;

	CHECK_OK(
		fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &max, &(size_t){sizeof(max)}));
	CHECK_TRUE(max);
	return max;
}

TEST(connection, carries_every_kind_of_transfer_and_ignores_addresses)
{
	struct node *client = node_open(CM_CLIENT);
	struct op *early = post_recv(client, XFER(.addr = 77, .size = 2 * LARGE, .untagged = true,
						  .flags = FI_MULTI_RECV));
	struct xfer xfer = {.addr = 99, .size = LARGE, .seed = 1, .key = 1, .untagged = true};
	struct pair pair;

	CHECK_EQ(op_try(op_new(client, OP_SEND, xfer)), -FI_EOPBADSTATE);
	log_capture(NULL);
	pair = cm_advance(client, node_spawn(CM_SERVER), CM_CONNECTED);
	expect_working(pair);
	CHECK_EQ(log_count(NULL, expected_path() == FI_TIDE_PATH_SHM   ? "over shm: up"
				 : expected_path() == FI_TIDE_PATH_TCP ? "over tcp: up"
								       : "over verbs: up"),
		 1);
	post_send(pair.peer, xfer);
	post_send(pair.peer, xfer);
	expect_done(early);
	CHECK_TRUE(slices_with(early, 0) == 2 && op_holds(early, LARGE, LARGE, 1));

	region_open(pair.peer, LARGE, REMOTE_ACCESS, 1);
	expect_done(post_write(client, xfer));
	expect_payload(post_read(client, xfer), LARGE, 1);
	expect_payload(post_fetch_add(client, XFER(.size = 8, .key = 1)), 8, 1);
	CHECK_TRUE(cm_connect(client, &pair.peer->name, 0) < 0 && cm_accept(pair.peer, 0) < 0);
	expect_working(pair);
}

/* As fabtests does, to connect from a port that it has reserved. */
TEST(connection, an_endpoint_takes_over_a_passive_endpoints_address)
{
	struct node *client = node_open(CM_SERVER), *server = node_open(CM_SERVER);
	union name reserved;

	CHECK_OK(fi_passive_ep(client->fabric, client->info, &client->listener, NULL));
	node_name(client, &client->listener->fid);
	reserved = client->name;
	client->info->handle = &client->listener->fid;
	cm_make_endpoint(client);
	CLOSE(client->listener);
	expect_working(cm_advance(client, server, CM_CONNECTED));
	node_name(client, &client->ep->fid);
	CHECK_OK(memcmp(&client->name, &reserved, client->name_size));
}

/* Otherwise the client's next request could be reported first, which fabtests takes for a fault. */
TEST(connection, the_server_hears_of_a_connection_before_its_client_can)
{
	struct pair pair =
		cm_advance(node_spawn(CM_CLIENT), node_open(CM_SERVER), CM_ENDPOINT_MADE);

	node_stop(pair.self);
	CHECK_OK(cm_accept(pair.peer, 0));
	expect_cm(pair.peer, FI_CONNECTED, 0);
	node_continue(pair.self);
	expect_cm(pair.self, FI_CONNECTED, 0);
	expect_working(pair);
}

TEST(connection, M1_a_connect_or_accept_that_fails_at_once_changes_nothing)
{
	for (int rejects = 0; rejects < 2; rejects++) {
		struct node *client = node_open(CM_CLIENT),
			    *server = cm_listen(node_open(CM_SERVER));
		size_t max = data_max(&client->ep->fid);
		struct pair pair;

		CHECK_EQ(cm_connect(client, &server->name, max + 1), -FI_EINVAL);
		CHECK_EQ(cm_connect(client, &(union name){.any.sa_family = AF_UNIX}, 0),
			 -FI_EINVAL);
		CHECK_TRUE(cm_accept(client, 0) < 0);
		pair = cm_advance(client, server, CM_ENDPOINT_MADE);
		CHECK_EQ(cm_accept(server, max + 1), -FI_EINVAL);
		expect_quiet(client);
		if (rejects) {
			CHECK_OK(cm_reject(server, max));
			expect_refusal(client, max);
			CHECK_TRUE(cm_accept(server, 0) < 0);
		} else {
			cm_complete(pair);
			expect_working(pair);
		}
	}
}

TEST(connection, M2_a_rejection_ends_the_request_whether_or_not_it_is_heard)
{
	struct node *server = cm_listen(node_open(CM_SERVER));
	struct usage before = {0};

	for (unsigned round = 0; round < 3; round++) {
		struct node *client = node_spawn(CM_CLIENT);

		cm_advance(client, server, CM_REQUESTED);
		if (round == 1)
			node_kill(client);
		if (round == 2)
			node_stop(client);
		CHECK_OK(cm_reject(server, 9));
		if (round == 2)
			node_continue(client);
		if (round != 1)
			expect_refusal(client, 9);
		expect_quiet(server);
		if (!round)
			before = usage_of(NULL);
		expect_released(server, &before);
	}
}

TEST(connection, M3_closing_the_request_its_endpoint_or_the_listener_refuses_it)
{
	for (unsigned way = 0; way < 3; way++) {
		struct pair pair = reach(way == 1 ? CM_ENDPOINT_MADE : CM_REQUESTED);

		check_case("way %u", way);
		if (way == 2)
			CLOSE(pair.peer->listener);
		else
			cm_close(pair.peer);
		expect_refusal(pair.self, 0);
		expect_quiet(pair.self);
		expect_quiet(pair.peer);
	}
}

TEST(connection, M3_closing_the_listener_takes_back_a_request_that_was_not_read)
{
	struct node *client = node_open(CM_CLIENT), *server = cm_listen(node_open(CM_SERVER));
	uint8_t entry[KIB];
	uint32_t type;

	node_hold(server, true);
	CHECK_OK(cm_connect(client, &server->name, 0));
	AWAIT(fi_eq_read(server->eq, &type, entry, sizeof(entry), FI_PEEK) > 0);
	CLOSE(server->listener);
	expect_refusal(client, 0);
	node_hold(server, false);
	expect_quiet(server);
}

TEST(connection, M5_a_failure_is_one_event_and_ends_the_posted_receives)
{
	struct node *mute = cm_listen(node_spawn(CM_SERVER));
	const union name names[] = {closed_address(), mute->name};

	node_stop(mute);
	short_timeouts();
	for (size_t i = 0; i < COUNT_OF(names); i++) {
		struct node *client = node_open(CM_CLIENT);
		struct op *posted = post_recv(client, XFER(.size = SMALL));
		int err;

		CHECK_OK(cm_connect(client, &names[i], 0));
		err = expect_event(client, CM_ERROR)->err;
		CHECK_TRUE(err == FI_ECONNREFUSED ||
			   (i && (err == FI_ETIMEDOUT || err == FI_EHOSTUNREACH)));
		node_drive(client);
		CHECK_TRUE(posted->done && posted->result.entry.err);
		CHECK_EQ(op_try(op_new(client, OP_SEND, XFER(0))), -FI_EOPBADSTATE);
		expect_quiet(client);
	}
	node_kill(mute);
}

TEST(connection, M5_a_death_is_one_event_and_ends_everything_unfinished)
{
	struct pair pair = cm_advance(node_open(CM_CLIENT), node_spawn(CM_SERVER), CM_CONNECTED);
	struct op *ops[4];

	node_stop(pair.peer);
	ops[0] = post_recv(pair.self, XFER(.addr = ANY));
	ops[1] = post_recv(pair.self, XFER(.untagged = true));
	ops[2] = post_send(pair.self, XFER(.size = LARGE));
	ops[3] = post_read(pair.self, XFER(.size = SMALL));
	node_kill(pair.peer);
	expect_cm(pair.self, FI_SHUTDOWN, 0);
	node_drive(pair.self);
	for (size_t i = 0; i < COUNT_OF(ops); i++)
		CHECK_TRUE(ops[i]->done && ops[i]->result.entry.err == FI_ECONNRESET);
	expect_quiet(pair.self);
}

TEST(connection, M5_closing_an_endpoint_purges_only_its_entries_from_a_shared_context)
{
	struct node *host = node_open(CM_CONFIG(.srx = true, .bare = true));
	struct pair pairs[2];
	struct op *posted, *large;

	for (uint64_t i = 0; i < COUNT_OF(pairs); i++) {
		struct node *server =
			node_open(CM_CONFIG(.srx = true, .bare = true, .beside = host));

		pairs[i] = cm_advance(node_open(CM_CLIENT), server, CM_CONNECTED);
		if (!i)
			large = post_send(pairs[i].self, XFER(.tag = 1, .size = LARGE));
		deliver(pairs[i].self, XFER(.tag = 1, .size = SMALL, .seed = i));
	}
	posted = post_recv(pairs[1].peer, XFER(.tag = 2, .size = SMALL));
	cm_close(pairs[0].peer);
	expect_error(large, FI_ECONNRESET);
	expect_payload(post_recv(pairs[1].peer, XFER(.tag = 1, .size = SMALL)), SMALL, 1);
	expect_no_message(pairs[1].peer, 1);
	post_send(pairs[1].self, XFER(.tag = 2, .size = SMALL, .seed = 2));
	expect_payload(posted, SMALL, 2);
}

TEST(connection, closing_a_shared_contexts_av_leaves_its_connections_alone)
{
	struct node *server = node_open(CM_CONFIG(.srx = true, .bare = true));
	struct pair pair = cm_advance(node_open(CM_CLIENT), server, CM_CONNECTED);
	struct fid_av *av;

	CHECK_OK(fi_av_open(server->domain, &(struct fi_av_attr){0}, &av, NULL));
	CHECK_OK(fi_ep_bind(server->srx, &av->fid, 0));
	deliver(pair.self, XFER(.tag = 1, .size = SMALL, .seed = 1));
	CLOSE(av);
	exchange(pair.self, 0, server, SMALL);
	expect_payload(post_recv(server, XFER(.tag = 1, .size = SMALL)), SMALL, 1);
}

static void expect_peer_named(struct node *node, const struct node *peer)
{
	union name name;
	size_t size = sizeof(name);

	CHECK_OK(fi_getpeer(node->ep, &name, &size));
	CHECK_TRUE(size == peer->name_size && !memcmp(&name, &peer->name, size));
}

TEST(connection, an_accepted_endpoint_is_named_by_the_address_that_was_dialled)
{
	struct node *server = cm_listen(node_open(CM_CONFIG(.bare = true, .host = "0.0.0.0")));
	struct node *client = node_open(CM_CLIENT);
	union name dialled = server->name;

	dialled.in.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 6);
	CHECK_OK(cm_connect(client, &dialled, 0));
	cm_take_request(server, server, 0);
	CHECK_OK(memcmp(server->info->src_addr, &dialled, server->name_size));
	cm_make_endpoint(server);
	cm_complete((struct pair){client, server});
	node_name(server, &server->ep->fid);
	CHECK_OK(memcmp(&server->name, &dialled, server->name_size));
	expect_peer_named(client, server);
}

TEST(connection, M6_each_of_several_requests_keeps_its_data_and_its_addresses)
{
	struct node *server = cm_listen(node_open(CM_SERVER));
	const size_t sizes[] = {0, 1, data_max(&server->listener->fid)};
	struct pair pairs[COUNT_OF(sizes)];

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		pairs[i].self = node_open(CM_CLIENT);
		pairs[i].peer = node_open(CM_CONFIG(.bare = true, .beside = server));
		CHECK_OK(cm_connect(pairs[i].self, &server->name, sizes[i]));
		cm_take_request(server, pairs[i].peer, sizes[i]);
		CHECK_OK(memcmp(pairs[i].peer->info->dest_addr, &pairs[i].self->name,
				server->name_size));
	}
	for (size_t i = COUNT_OF(sizes); i--;) {
		cm_make_endpoint(pairs[i].peer);
		fi_freeinfo(pairs[i].peer->info);
		pairs[i].peer->info = NULL;
		CHECK_OK(cm_accept(pairs[i].peer, sizes[i]));
		expect_cm(pairs[i].self, FI_CONNECTED, sizes[i]);
		expect_cm(pairs[i].peer, FI_CONNECTED, 0);
	}
	CLOSE(server->listener);
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		expect_working(pairs[i]);
		expect_peer_named(pairs[i].self, server);
		expect_peer_named(pairs[i].peer, pairs[i].self);
	}
}

TEST(connection, M7_each_side_gets_one_shutdown_whoever_asks)
{
	for (unsigned askers = 1; askers <= 3; askers++) {
		struct pair pair = reach(CM_CONNECTED);
		struct node *nodes[] = {pair.self, pair.peer};

		check_case("askers %u", askers);
		for (size_t i = 0; i < 2; i++)
			if (askers & 1U << i)
				CHECK_OK(cm_shutdown(nodes[i]));
		for (size_t i = 0; i < 2; i++) {
			expect_cm(nodes[i], FI_SHUTDOWN, 0);
			cm_shutdown(nodes[i]);
			CHECK_EQ(op_try(op_new(nodes[i], OP_SEND, XFER(0))), -FI_EOPBADSTATE);
			expect_quiet(nodes[i]);
		}
	}
}

TEST(connection, M7_a_shutdown_right_after_the_accept_follows_the_connection)
{
	struct pair pair = reach(CM_ENDPOINT_MADE);

	node_hold(pair.self, true);
	CHECK_OK(cm_accept(pair.peer, 3));
	expect_cm(pair.peer, FI_CONNECTED, 0);
	CHECK_OK(cm_shutdown(pair.peer));
	expect_cm(pair.peer, FI_SHUTDOWN, 0);
	node_hold(pair.self, false);
	expect_cm(pair.self, FI_CONNECTED, 3);
	expect_cm(pair.self, FI_SHUTDOWN, 0);
}

TEST(connection, M7_a_shutdown_cancels_the_unfinished_and_delivers_the_completed)
{
	struct pair pair = cm_advance(node_open(CM_CLIENT), node_spawn(CM_SERVER), CM_CONNECTED);
	struct op *receive = post_recv(pair.peer, XFER(.size = SMALL));
	struct op *posted = post_recv(pair.self, XFER(0));
	struct op *large = post_send(pair.self, XFER(.tag = 1, .size = LARGE));

	node_stop(pair.peer);
	expect_done(post_send(pair.self, XFER(.size = SMALL, .seed = 1)));
	CHECK_OK(cm_shutdown(pair.self));
	expect_cancelled(posted);
	expect_cancelled(large);
	node_continue(pair.peer);
	expect_payload(receive, SMALL, 1);
	expect_cm(pair.peer, FI_SHUTDOWN, 0);
}

TEST(connection, M2_a_rejection_with_too_much_data_is_cut_short)
{
	struct pair pair = cm_advance(node_open(CM_CLIENT), node_open(CM_SERVER), CM_REQUESTED);
	size_t max, size = sizeof(max);
	const struct event *event;

	CHECK_OK(fi_getopt(&pair.self->ep->fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &max, &size));
	CHECK_OK(cm_reject(pair.peer, max + 1));
	event = expect_event(pair.self, CM_ERROR);
	CHECK_EQ(event->err, FI_ECONNREFUSED);
	CHECK_EQ(event->size, max);
	CHECK_TRUE(payload_matches(event->bytes, max, max + 1));
}
