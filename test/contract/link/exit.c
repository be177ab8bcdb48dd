/* L6: exit is an orderly end, and neither it nor fi_close needs the peer's application. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "contract/cm/fixture.h"

#define SENDS 300
#define FLOOD_SIZE (4 * KIB)

enum ending {
	BY_CLOSE,
	BY_EXIT
};

static void end(struct node *node, enum ending ending)
{
	if (ending == BY_CLOSE) {
		node_close(node);
		return;
	}
	node_exit(node);
	node_reap(node);
}

/* `self` makes no call from here on, and `peer` is to end. Pings are input that a closer gets. */
static struct pair pair_with_self_away(enum fi_ep_type type)
{
	struct pair pair;

	setting_ms("FI_TIDE_LINGER_MS", SHORT_LINGER_MS);
	setting_ms("FI_TIDE_LINK_PING_MS", PING_MS);
	if (type == FI_EP_MSG) {
		pair.self = node_open(CM_CLIENT);
		pair = cm_advance(pair.self, node_spawn(CM_SERVER), CM_CONNECTED);
		/* A server has FI_CONNECTED before its link is up, and its sends wait. */
		exchange(pair.peer, 0, pair.self, SMALL);
	} else {
		pair = pair_up();
	}
	node_hold(pair.self, true);
	return pair;
}

/* A connection takes no receive once it has ended, so these are posted before the messages come. */
static struct op **post_receives(struct node *node, size_t count, size_t size)
{
	struct op **receives = shared_alloc(count * sizeof(void *));

	for (size_t i = 0; i < count; i++)
		receives[i] = post_recv(node, XFER(.size = size, .tag = i));
	return receives;
}

/* Returns to libfabric long after the peer has gone. */
static void come_back(struct node *self)
{
	drive_for(3 * PING_MS);
	node_hold(self, false);
	if (self->config.type == FI_EP_MSG)
		expect_cm(self, FI_SHUTDOWN, 0);
	else
		CHECK_EQ(expect_down(self, 0)->dropped, 0);
}

static void send_until_one_waits(struct node *node, void *argument)
{
	size_t *completed = argument;

	for (; *completed < SENDS; ++*completed) {
		struct op *send =
			post_send(node, XFER(.size = KIB, .tag = *completed, .seed = *completed));

		node_drive(node);
		if (!send->done)
			return;
		expect_done(send);
	}
}

static void expect_completed_sends_arrive(enum fi_ep_type type, enum ending ending)
{
	struct pair pair = pair_with_self_away(type);
	struct op **receives = post_receives(pair.self, SENDS, KIB);
	int errors = stderr_capture(pair.peer);
	size_t completed = 0;

	node_call(pair.peer, send_until_one_waits, &completed, sizeof(completed));
	CHECK_TRUE(completed > SENDS / 4);
	end(pair.peer, ending);
	come_back(pair.self);
	for (size_t i = 0; i < completed; i++)
		expect_payload(receives[i], KIB, i);
	expect_no_alert(errors);
}

/* A full queue of them is more than the ring, the socket's buffers and the window hold. */
static void expect_injects_arrive(enum fi_ep_type type, enum ending ending)
{
	struct pair pair = pair_with_self_away(type);
	struct flood flood = {.size = FLOOD_SIZE, .limit = pair.self->info->tx_attr->size};
	size_t expected = type == FI_EP_MSG ? flood.limit : flood.limit / 2;
	struct op **receives = post_receives(pair.self, expected, FLOOD_SIZE);
	int errors = stderr_capture(pair.peer);

	flood_all(pair.peer, &flood);
	end(pair.peer, ending);
	come_back(pair.self);
	for (size_t i = 0; i < expected; i++)
		expect_payload(receives[i], FLOOD_SIZE, i);
	for (size_t i = expected; i < flood.sent; i++)
		flood_expect(pair.self, 0, FLOOD_SIZE, i);
	expect_no_alert(errors);
}

TEST(orderly_end_away, L6_completed_sends_outlive_an_exit)
{
	expect_completed_sends_arrive(FI_EP_RDM, BY_EXIT);
}

TEST(orderly_end_away, L6_completed_sends_outlive_a_close)
{
	expect_completed_sends_arrive(FI_EP_RDM, BY_CLOSE);
}

TEST(orderly_end_away, L6_accepted_injects_outlive_an_exit)
{
	expect_injects_arrive(FI_EP_RDM, BY_EXIT);
}

TEST(orderly_end_away, L6_accepted_injects_outlive_a_close)
{
	expect_injects_arrive(FI_EP_RDM, BY_CLOSE);
}

TEST(orderly_end_away, L6_a_connections_completed_sends_outlive_an_exit)
{
	expect_completed_sends_arrive(FI_EP_MSG, BY_EXIT);
}

TEST(orderly_end_away, L6_a_connections_completed_sends_outlive_a_close)
{
	expect_completed_sends_arrive(FI_EP_MSG, BY_CLOSE);
}

TEST(orderly_end_away, L6_a_connections_accepted_injects_outlive_an_exit)
{
	expect_injects_arrive(FI_EP_MSG, BY_EXIT);
}

TEST(orderly_end_away, L6_a_connections_accepted_injects_outlive_a_close)
{
	expect_injects_arrive(FI_EP_MSG, BY_CLOSE);
}

/* Both are in this process, so that the send follows the close at once. */
TEST(orderly_end_away, L6_a_send_after_the_peers_close_reaches_its_successor_or_fails)
{
	setting_ms("FI_TIDE_LINGER_MS", SHORT_LINGER_MS);
	for (uint64_t round = 0; round < 6; round++) {
		struct pair pair = pair_here(CONFIG());
		struct op *send = op_new(pair.self, OP_SEND, XFER(.size = SMALL, .seed = round));
		bool sends_first = round % 2;

		check_case("sent %s the successor opens", sends_first ? "before" : "after");
		close_endpoint(pair.peer, NULL);
		if (sends_first)
			op_post(send);
		node_restart(pair.peer);
		if (!sends_first)
			op_post(send);
		if (!op_wait(send)->entry.err)
			expect_payload(post_recv(pair.peer, XFER(.addr = ANY, .size = SMALL)),
				       SMALL, round);
		nodes_close_all();
	}
}

TEST(orderly_end_away, L6_a_close_waits_until_a_stopped_peer_has_heard_of_it)
{
	struct node *closer = node_spawn(CONFIG(.notices = true));
	struct pair pair = pair_link(closer, node_spawn(CONFIG(.notices = true)));

	node_stop(pair.peer);
	node_start(closer, close_endpoint, NULL, 0);
	drive_for(5 * QUIET_MS);
	CHECK(node_busy(closer), "the close did not wait");
	node_continue(pair.peer);
	AWAIT(!node_busy(closer));
	expect_down(pair.peer, 0);
}

TEST(orderly_end_exit, L6_only_unfinished_transfers_fail)
{
	struct pair pair = pair_up();
	struct op *posted = post_recv(pair.self, XFER(.tag = 1, .size = SMALL));
	struct op *unmatched = post_send(pair.self, XFER(.tag = 2, .size = LARGE));

	deliver(pair.peer, XFER(.tag = 3, .size = SMALL, .seed = 3));
	end(pair.peer, BY_EXIT);
	expect_down(pair.self, 0);
	expect_error(unmatched, FI_ECONNRESET);
	expect_pending(posted);

	node_restart(pair.peer);
	insert_peer(pair.peer, pair.self);
	post_send(pair.peer, XFER(.tag = 1, .size = SMALL, .seed = 1));
	expect_payload(posted, SMALL, 1);
	expect_payload(post_recv(pair.self, XFER(.tag = 3, .size = SMALL)), SMALL, 3);
}

static void inject_and_exit(struct node *node, void *flood)
{
	flood_step(node, flood);
	process_exit();
}

TEST(orderly_end_exit, L6_injects_arrive_though_the_link_was_not_yet_up)
{
	struct node *self = node_open(CONFIG()), *peer = node_spawn(CONFIG());
	struct flood flood = {.size = SMALL, .limit = 10};

	insert_peer(peer, self);
	node_start(peer, inject_and_exit, &flood, sizeof(flood));
	node_reap(peer);
	for (uint64_t number = 0; number < flood.limit; number++)
		flood_expect(self, ANY, SMALL, number);
}

TEST(orderly_end_exit, L6_two_that_exit_together_do_not_wait_for_each_other)
{
	struct node *nodes[] = {node_spawn(CONFIG()), node_spawn(CONFIG())};

	link_up(nodes[0], nodes[1]);
	pair_hold((struct pair){nodes[0], nodes[1]}, true);
	for (size_t i = 0; i < 2; i++)
		flood_all(nodes[i], &(struct flood){.size = FLOOD_SIZE, .limit = SENDS});
	for (size_t i = 0; i < 2; i++)
		node_exit(nodes[i]);
	for (size_t i = 0; i < 2; i++)
		node_reap(nodes[i]);
}

/* What a thread does again and again, whatever it returns, until its process has gone. */
struct chore {
	void (*turn)(struct node *node);
	struct node *node;
	atomic_ulong turns;
};

static void poll_turn(struct node *node)
{
	struct fi_cq_err_entry entry = {0};

	if (fi_cq_read(node->cq, &entry, 1) == -FI_EAVAIL)
		fi_cq_readerr(node->cq, &entry, 0);
}

static void wait_turn(struct node *node)
{
	struct fi_cq_tagged_entry entry;

	fi_cq_sread(node->cq, &entry, 1, NULL, 1);
}

static void send_turn(struct node *node)
{
	static const uint8_t bytes[SMALL];

	fi_tinject(node->ep, bytes, sizeof(bytes), 0, 0);
	fi_tsend(node->ep, bytes, sizeof(bytes), NULL, 0, 0, NULL);
	poll_turn(node);
	usleep(20);
}

static void *do_chore(void *argument)
{
	for (struct chore *chore = argument;; chore->turns++)
		chore->turn(chore->node);
	return NULL;
}

static void start_chore(struct node *node, void *argument)
{
	pthread_t thread;

	node_hold(node, true);
	CHECK_OK(pthread_create(&thread, NULL, do_chore, *(void **) argument));
	CHECK_OK(pthread_detach(thread));
}

static ssize_t write_slowly(void *cookie, const char *bytes, size_t size)
{
	(void) cookie, (void) bytes;
	usleep(QUIET_MS * 1000);
	return (ssize_t) size;
}

/* Streams are flushed after every destructor, so the threads get time to run after those. */
static void prolong_exit(struct node *node, void *unused)
{
	FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_slowly});

	(void) node, (void) unused;
	CHECK_TRUE(stream && fputc('x', stream) != EOF);
}

static void exit_beside(struct config config, void (*const turns[])(struct node *node))
{
	struct node *self = node_open(CONFIG(.notices = true)), *peer = node_spawn(config);

	link_up(self, peer);
	expect_up(self);
	for (; *turns; turns++) {
		struct chore *chore = shared_alloc(sizeof(*chore));

		*chore = (struct chore){.turn = *turns, .node = peer};
		node_call(peer, start_chore, &chore, sizeof(void *));
		AWAIT(chore->turns > 3);
	}
	node_call(peer, prolong_exit, NULL, 0);
	end(peer, BY_EXIT);
	expect_down(self, 0);
}

TEST(orderly_end_exit, while_the_one_calling_thread_polls)
{
	exit_beside(CONFIG(), (void (*[])(struct node *)){poll_turn, NULL});
}

TEST(orderly_end_exit, while_the_one_calling_thread_sends)
{
	exit_beside(CONFIG(), (void (*[])(struct node *)){send_turn, NULL});
}

TEST(orderly_end_exit, while_threads_poll_wait_and_send)
{
	for (int automatic = 0; automatic < 2; automatic++)
		exit_beside(CONFIG(.threading = FI_THREAD_SAFE, .wait = FI_WAIT_UNSPEC,
				   .progress = automatic ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL),
			    (void (*[])(struct node *)){poll_turn, wait_turn, send_turn, NULL});
}
