/* Connections that are ended at every stage, and allocations that fail at every step. */

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "contract/cm/fixture.h"
#include "contract/fault/sweep.h"

enum act {
	SHUT_DOWN,
	CLOSE_IT,
	DIE,
	ACTS
};

/* At most FI_CONNECTED, and then one final event. Returns whether that has come. */
static bool has_ended(const struct node *node)
{
	size_t next = node->events_seen, count = node->event_count;

	if (next < count && node->events[next].type == FI_CONNECTED)
		next++;
	if (next == count)
		return false;
	CHECK(next + 1 == count, "an event followed the final one");
	CHECK_TRUE(node->events[next].type == FI_SHUTDOWN || node->events[next].type == CM_ERROR);
	return true;
}

static void end_connection(struct pair pair, bool by_server, enum act act)
{
	struct node *actor = by_server ? pair.peer : pair.self;
	struct node *survivor = by_server ? pair.self : pair.peer;
	bool accepted = pair.peer->events_seen > 1;

	if (act == DIE)
		node_kill(actor);
	else if (act == CLOSE_IT || !actor->ep || cm_shutdown(actor))
		cm_close(actor);
	if (!by_server && !accepted) {
		if (!survivor->ep)
			cm_make_endpoint(survivor);
		if (cm_accept(survivor, 0)) {
			expect_quiet(survivor);
			return;
		}
	}
	AWAIT(has_ended(survivor));
	drive_for(QUIET_MS);
	CHECK_TRUE(has_ended(survivor));
	if (act == SHUT_DOWN && actor->ep)
		CHECK_TRUE(has_ended(actor) || !accepted);
	else
		CHECK_EQ(actor->event_count, actor->events_seen);
}

TEST(connection_faults, any_ending_at_any_stage_gives_one_final_event_and_none_after_a_close)
{
	for (unsigned way = 0; way < 2 * ACTS * (CM_CONNECTED + 1); way++) {
		bool by_server = way % 2;
		enum act act = way / 2 % ACTS;
		struct node *client =
			(act == DIE && !by_server ? node_spawn : node_open)(CM_CLIENT);
		struct node *server = (act == DIE && by_server ? node_spawn : node_open)(CM_SERVER);

		check_case("stage %u, act %d by the %s", way / 2 / ACTS, act,
			   by_server ? "server" : "client");
		end_connection(cm_advance(client, server, way / 2 / ACTS), by_server, act);
		nodes_close_all();
	}
}

/* The child's own descriptors take the numbers that its parent's had. */
static bool close_spares_descriptors(struct fid *inherited)
{
	int fds[128];
	bool spared;

	for (size_t i = 0; i < COUNT_OF(fds); i++)
		fds[i] = open("/dev/null", O_WRONLY);
	spared = !fi_close(inherited);
	for (size_t i = 0; i < COUNT_OF(fds); i++)
		spared &= !close(fds[i]);
	return spared;
}

TEST(connection_faults, a_forked_child_may_close_a_request)
{
	struct pair pair = cm_advance(node_spawn(CM_CLIENT), node_open(CM_SERVER), CM_REQUESTED);
	pid_t child = fork();
	int status = -1;

	if (!child)
		_exit(!close_spares_descriptors(pair.peer->info->handle));
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_OK(status);
	cm_make_endpoint(pair.peer);
	cm_complete(pair);
}

TEST(connection_faults, closing_an_endpoint_takes_back_its_unread_events)
{
	struct pair pair = cm_advance(node_open(CM_CLIENT), node_open(CM_SERVER), CM_ENDPOINT_MADE);
	uint8_t entry[KIB];
	uint32_t type;

	node_hold(pair.self, true);
	CHECK_OK(cm_accept(pair.peer, 0));
	AWAIT(fi_eq_read(pair.self->eq, &type, entry, sizeof(entry), FI_PEEK) > 0);
	cm_close(pair.self);
	node_hold(pair.self, false);
	expect_quiet(pair.self);
}

/*
 * Runs a step with its first allocation failing, then its second, and so on. Only this process's
 * allocations count, so the other side is in another.
 */
static void fail_each_allocation(void (*step)(struct pair pair, long nth), bool client_here)
{
	struct node *host = (fail_allocation(0), node_spawn(CM_SERVER));
	bool failed = true;

	for (long nth = 1; failed; nth++) {
		struct node *client = node_open(CM_CONFIG(.beside = client_here ? NULL : host));
		struct node *server =
			node_open(CM_CONFIG(.bare = true, .beside = client_here ? host : NULL));

		check_case("allocation %ld", nth);
		step((struct pair){client, cm_listen(server)}, nth);
		failed = allocation_failed();
		fail_allocation(0);
		node_close(client);
		node_close(server);
	}
}

static bool has_event(const struct node *node)
{
	return node->event_count > node->events_seen;
}

/* Both sides end up connected, or else each that has an endpoint is told once that it failed. */
static void expect_agreement(struct pair pair)
{
	AWAIT(has_event(pair.self) && has_event(pair.peer));
	drive_for(QUIET_MS);
	if (has_ended(pair.self) || has_ended(pair.peer)) {
		CHECK_TRUE(allocation_failed());
		AWAIT(has_ended(pair.self) && has_ended(pair.peer));
	}
}

static void connect_and_hear_the_reply(struct pair pair, long nth)
{
	int result;

	fail_allocation(nth);
	result = cm_connect(pair.self, &pair.peer->name, 5);
	if (result) {
		CHECK_EQ(result, -FI_ENOMEM);
		CHECK_OK(cm_connect(pair.self, &pair.peer->name, 5));
	}
	AWAIT(has_event(pair.self) || has_event(pair.peer));
	if (!has_event(pair.peer)) {
		expect_event(pair.self, CM_ERROR);
		expect_quiet(pair.self);
		if (has_event(pair.peer))
			cm_take_request(pair.peer, pair.peer, 5);
		return;
	}
	cm_take_request(pair.peer, pair.peer, 5);
	cm_make_endpoint(pair.peer);
	if (cm_accept(pair.peer, 7))
		AWAIT(has_ended(pair.self));
	else
		expect_agreement(pair);
}

TEST(connection_faults, M1_M4_while_connecting)
{
	fail_each_allocation(connect_and_hear_the_reply, true);
}

static void hear_the_request(struct pair pair, long nth)
{
	fail_allocation(nth);
	CHECK_OK(cm_connect(pair.self, &pair.peer->name, 5));
	AWAIT(has_event(pair.self) || has_event(pair.peer));
	if (has_event(pair.peer)) {
		cm_take_request(pair.peer, pair.peer, 5);
		CHECK_OK(cm_reject(pair.peer, 0));
	}
	expect_refusal(pair.self, 0);
	expect_quiet(pair.peer);
}

TEST(connection_faults, M2_M4_while_hearing_and_rejecting_a_request)
{
	fail_each_allocation(hear_the_request, false);
}

static void accept_the_request(struct pair pair, long nth)
{
	int result;

	cm_advance(pair.self, pair.peer, CM_ENDPOINT_MADE);
	fail_allocation(nth);
	result = cm_accept(pair.peer, 7);
	if (!result) {
		expect_agreement(pair);
		return;
	}
	CHECK_EQ(result, -FI_ENOMEM);
	cm_complete(pair);
	expect_working(pair);
}

TEST(connection_faults, M1_M5_while_accepting)
{
	fail_each_allocation(accept_the_request, false);
}

static void shut_down(struct pair pair, long nth)
{
	cm_advance(pair.self, pair.peer, CM_CONNECTED);
	fail_allocation(nth);
	PERSIST(cm_shutdown(pair.self));
	expect_cm(pair.self, FI_SHUTDOWN, 0);
	expect_cm(pair.peer, FI_SHUTDOWN, 0);
}

TEST(connection_faults, M7_while_shutting_down_or_hearing_of_it)
{
	fail_each_allocation(shut_down, true);
	fail_each_allocation(shut_down, false);
}
