/* L5: addresses where nothing answers. */
#include "contract/link/traffic.h"

/* Everything posted to `addr` fails, while traffic with another peer goes on. */
static void expect_nobody_at(struct node *self, fi_addr_t addr, int cause)
{
	struct node *other = node_spawn(CONFIG());
	struct stream stream = {self, other, .addr = link_up(self, other)};
	struct xfer small = {.addr = addr, .size = 8}, large = {.addr = addr, .size = LARGE};
	struct op *ops[] = {post_send(self, small), post_send(self, large), post_write(self, large),
			    post_read(self, large), post_fetch_add(self, small)};

	CHECK_OK(fi_tinject(self->ep, "lost", 4, addr, 0));
	stream_run(&stream, 50);
	for (size_t i = 0; i < COUNT_OF(ops); i++)
		expect_failure(ops[i], FI_EHOSTUNREACH, cause);
	CHECK_EQ(expect_stray(self, FI_EHOSTUNREACH)->entry.prov_errno, cause);
	CHECK_EQ(state_of(self, addr), FI_TIDE_LINK_DOWN);
	stream_finish(&stream);
}

static struct node *open_impatient(struct config config)
{
	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", SHORT_MS);
	return node_open(config);
}

TEST(unreachable, L5_a_closed_port)
{
	struct node *self = open_impatient(CONFIG(.notices = true));
	union name closed = closed_address();

	expect_nobody_at(self, insert_name(self, &closed), FI_ECONNREFUSED);
	CHECK_EQ(expect_up(self)->addr, 1);
	expect_quiet(self); /* no epoch began with the closed port, so none ends */
}

TEST(unreachable, L5_a_listener_that_never_answers)
{
	struct node *self = open_impatient(CONFIG()), *mute = node_spawn(CONFIG());

	node_stop(mute);
	expect_nobody_at(self, insert_peer(self, mute), FI_ETIMEDOUT);
}

TEST(unreachable, L5_a_killed_peer)
{
	struct pair pair = pair_link(open_impatient(CONFIG(.notices = true)),
				     node_spawn(CONFIG(.notices = true)));

	node_kill(pair.peer);
	expect_down(pair.self, FI_ECONNRESET);
	expect_nobody_at(pair.self, 0, FI_ECONNREFUSED);
}

TEST(unreachable, L5_a_full_queue_empties_with_errors)
{
	struct node *self = open_impatient(CONFIG(.tx_size = 16));
	union name closed = closed_address();
	struct op *ops[17];

	insert_name(self, &closed);
	for (size_t i = 0; i < COUNT_OF(ops); i++)
		ops[i] = op_new(self, OP_SEND, XFER(.size = SMALL));
	for (size_t i = 0; i < COUNT_OF(ops); i++)
		CHECK_EQ(op_try(ops[i]), i < 16 ? 0 : -FI_EAGAIN);
	op_post(ops[16]);
	for (size_t i = 0; i < COUNT_OF(ops); i++)
		expect_unreachable(ops[i]);
}

/* Takes a free address, and leaves it for node_restart. */
static struct node *absent_server(struct node *client)
{
	struct node *server = node_spawn(CONFIG());

	node_close(server);
	insert_peer(client, server);
	return server;
}

TEST(unreachable, L5_a_server_that_starts_after_the_failure_is_reached)
{
	struct node *self = open_impatient(CONFIG()), *server = absent_server(self);

	expect_unreachable(post_send(self, XFER(.size = SMALL)));
	node_restart(server);
	insert_peer(server, self);
	expect_working(((struct pair){self, server}));
	CHECK_EQ(peer_value(server, 0, FI_TIDE_PEER_RX_UNEXPECTED), 0);
}

TEST(unreachable, L5_a_server_that_starts_within_the_timeout_gets_the_first_send)
{
	struct node *self = node_open(CONFIG()), *server = absent_server(self);
	struct xfer xfer = {.size = SMALL, .seed = 1};
	struct op *send = post_send(self, xfer);

	expect_pending(send);
	CHECK_EQ(state_of(self, 0), FI_TIDE_LINK_CONNECTING);
	node_restart(server);
	xfer.addr = FI_ADDR_UNSPEC;
	expect_payload(post_recv(server, xfer), SMALL, 1);
	expect_done(send);
}
