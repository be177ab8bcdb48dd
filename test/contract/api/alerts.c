/* S3: what a user must act on is one line on standard error, and nothing else is. */
#include "contract/harness/fixture.h"

static const char *const log_levels[] = {NULL, "warn"};

/* Both are in other processes, which read FI_LOG_LEVEL as they start. */
static struct pair spawn_logging(const char *level)
{
	struct node *self;

	check_case("FI_LOG_LEVEL is %s", level ? level : "not set");
	setting("FI_LOG_LEVEL", level);
	self = node_spawn(CONFIG(.notices = true));
	return pair_link(self, node_spawn(CONFIG(.notices = true)));
}

TEST(alerts, S3_data_given_up_at_the_end_of_a_linger_is_one_line)
{
	setting_ms("FI_TIDE_LINGER_MS", EXPIRING_LINGER_MS);
	for (size_t way = 0; way < 2 * COUNT_OF(log_levels); way++) {
		struct pair pair = spawn_logging(log_levels[way / 2]);
		int errors = stderr_capture(pair.self);

		node_stop(pair.peer);
		flood_all(pair.self, &(struct flood){.size = 4 * KIB, .limit = 500});
		if (way % 2) {
			node_exit(pair.self);
			node_reap(pair.self);
		} else {
			node_close(pair.self);
		}
		expect_alert(errors, "FI_TIDE_LINGER_MS");
		node_continue(pair.peer);
		expect_down(pair.peer, FI_ECONNRESET);
	}
}

TEST(alerts, S3_so_is_data_given_up_after_a_removal)
{
	struct pair pair;
	struct usage before;
	int errors;

	setting_ms("FI_TIDE_LINGER_MS", EXPIRING_LINGER_MS);
	pair = spawn_logging(NULL);
	errors = stderr_capture(pair.self);
	before = usage_of(pair.self);
	node_stop(pair.peer);
	flood_all(pair.self, &(struct flood){.size = 4 * KIB, .limit = 500});
	CHECK_OK(remove_peer(pair.self, 0));
	AWAIT(usage_of(pair.self).descriptors < before.descriptors);
	node_close(pair.self);
	expect_alert(errors, "FI_TIDE_LINGER_MS");
}

TEST(alerts, S3_the_bound_is_one_line_however_often_it_is_met)
{
	setting("FI_TIDE_UNEXPECTED_MAX", "64K");
	for (size_t i = 0; i < COUNT_OF(log_levels); i++) {
		struct pair pair = spawn_logging(log_levels[i]);
		struct flood flood = {.size = 4 * KIB};
		int errors = stderr_capture(pair.self), senders = stderr_capture(pair.peer);

		for (uint64_t number = 0, round = 0; round < 2; round++) {
			flood.limit += 100;
			flood_all(pair.peer, &flood);
			expect_unexpected(pair.self, 100);
			for (; number < flood.sent; number++)
				flood_expect(pair.self, 0, flood.size, number);
		}
		nodes_close_all();
		expect_alert(errors, "FI_TIDE_UNEXPECTED_MAX");
		expect_no_alert(senders);
	}
}

TEST(alerts, S3_an_ordinary_run_prints_nothing)
{
	struct pair pair = spawn_logging(NULL);
	int errors = stderr_capture(pair.self), peers = stderr_capture(pair.peer);
	struct op *receive;

	expect_working(pair);
	deliver(pair.peer, XFER(.size = SMALL));
	CHECK_OK(remove_peer(pair.self, 0));
	link_up(pair.self, pair.peer);

	/* Completions report what a death costs. */
	receive = post_recv(pair.self, XFER(.size = SMALL));
	node_restart(pair.peer);
	expect_error(receive, FI_ECONNRESET);
	expect_no_alert(peers);
	peers = stderr_capture(pair.peer);
	link_up(pair.peer, pair.self);
	node_exit(pair.peer);
	node_reap(pair.peer);
	node_close(pair.self);
	expect_no_alert(errors);
	expect_no_alert(peers);
}

TEST(alerts, S3_nor_does_a_linger_that_gives_nothing_up)
{
	struct pair pair;
	int errors;

	setting_ms("FI_TIDE_LINGER_MS", EXPIRING_LINGER_MS);
	pair = spawn_logging(NULL);
	errors = stderr_capture(pair.self);
	deliver(pair.self, XFER(.size = SMALL));
	node_stop(pair.peer);
	node_close(pair.self);
	expect_no_alert(errors);
	node_continue(pair.peer);
	expect_down(pair.peer, 0);
}
