/* L10: links between an outer host, and an inner one whose firewall admits no connection. */
#include <arpa/inet.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "contract/fault/sockets.h"
#include "contract/harness/fixture.h"
#include "contract/link/firewalled.h"
#include "contract/net/hosts.h"

#define OUTER 0
#define INNER 1

/* Longer than a refusal takes to count as the peer's death. */
#define BEYOND_GRACE_MS 1000

/* A probe that takes longer is met by a sentinel. */
#define PROBE_WAIT_MS 250

static const char *const verdicts[] = {"drop", "reject with tcp reset"};

static void raise_firewall(const char *verdict)
{
	char command[512];

	check_case("the firewall's verdict is %s", verdict);
	snprintf(command, sizeof(command),
		 "nft 'flush ruleset; add table inet wall\n"
		 "add chain inet wall in { type filter hook input priority 1; }\n"
		 "add rule inet wall in iifname != lo tcp flags == syn counter %s'",
		 verdict);
	host_run(INNER, command);
}

/* Undoes hosts_block, and leaves the firewall. */
static void unblock(void)
{
	host_run(OUTER, "nft delete table inet cut");
	host_run(INNER, "nft delete table inet cut");
}

/* `self` is the outer node. Its log is captured. */
static struct pair pair_unlinked(void)
{
	struct pair pair = {.self = host_spawn(OUTER)};

	pair.peer = host_spawn(INNER);
	log_capture(pair.self);
	CHECK_EQ(insert_peer(pair.self, pair.peer), 0);
	CHECK_EQ(insert_peer(pair.peer, pair.self), 0);
	return pair;
}

static struct pair pair_dialled_from_inside(void)
{
	struct pair pair = pair_unlinked();

	exchange(pair.peer, 0, pair.self, SMALL);
	expect_up(pair.self);
	expect_up(pair.peer);
	return pair;
}

#define ONE_WAY "cannot be dialled"
#define TWO_WAY "can be dialled"
#define SENTINEL_KEPT "keeping the peer's sentinel"
#define SENTINEL_LOST "its sentinel is lost"

static struct pair pair_probed(const char *finding)
{
	struct pair pair = pair_dialled_from_inside();

	AWAIT(log_count(pair.self, finding));
	return pair;
}

static struct pair pair_with_sentinel(void)
{
	return pair_probed(SENTINEL_KEPT);
}

/* Checked traffic both ways. */
struct load {
	struct pair pair;
	struct stream out, in;
	uint64_t epoch;
};

static struct load load_on(struct pair pair)
{
	return (struct load){.pair = pair,
			     .out = {pair.self, pair.peer, .random = 1},
			     .in = {pair.peer, pair.self, .random = 2},
			     .epoch = peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH)};
}

static void load_run(struct load *load)
{
	stream_step(&load->in);
	stream_run(&load->out, STREAM_DEPTH + 1);
	stream_run(&load->in, STREAM_DEPTH + 1);
	stream_step(&load->out);
}

static void load_finish(struct load *load)
{
	stream_finish(&load->out);
	stream_finish(&load->in);
	expect_undisturbed(load->pair, load->epoch);
	nodes_close_all();
}

TEST(firewall, L10_a_send_from_outside_waits_for_the_inner_side_to_dial)
{
	hosts_open(NULL);
	for (size_t i = 0; i < COUNT_OF(verdicts); i++) {
		struct pair pair = (raise_firewall(verdicts[i]), pair_unlinked());
		struct op *send = post_send(pair.self, XFER(.size = SMALL, .seed = 1));

		expect_pending(send);
		exchange(pair.peer, 0, pair.self, SMALL);
		expect_payload(post_recv(pair.peer, XFER(.size = SMALL)), SMALL, 1);
		expect_working(pair);
		nodes_close_all();
	}
}

TEST(firewall, L10_the_inner_side_resumes_after_a_break_at_either_end)
{
	hosts_open(NULL);
	for (size_t i = 0; i < COUNT_OF(verdicts); i++) {
		struct load load =
			(raise_firewall(verdicts[i]), load_on(pair_dialled_from_inside()));

		/* The first breaks come before the outer side has learnt of the firewall. */
		for (int breaks = 0; breaks < 6; breaks++) {
			load_run(&load);
			sever_and_resume(load.pair, breaks < 2 || breaks % 2 ? load.pair.peer
									     : load.pair.self);
		}
		load_finish(&load);
	}
}

TEST(firewall, L10_a_refusal_by_the_firewall_is_not_taken_for_the_peers_death)
{
	struct load load;

	hosts_open(NULL);
	raise_firewall("reject");
	load = load_on(pair_with_sentinel());
	AWAIT(log_count(load.pair.self, ONE_WAY));
	load_run(&load);
	node_stop(load.pair.peer);
	CHECK_EQ(sever(load.pair.self), 1);
	drive_for(BEYOND_GRACE_MS);
	CHECK_EQ(state_of(load.pair.self, 0), FI_TIDE_LINK_RESUMING);
	node_continue(load.pair.peer);
	load_run(&load);
	load_finish(&load);
}

TEST(firewall, L10_the_outer_side_waits_for_a_peer_that_is_slower_to_notice)
{
	struct pair pair;

	hosts_open(NULL);
	raise_firewall("reject");
	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", SHORT_MS);
	setting_ms("FI_TIDE_LINK_TIMEOUT_MS", 3 * SHORT_MS);
	pair = pair_probed(ONE_WAY);
	/* As when a NAT has forgotten the connection: the inner side hears no more of it. */
	host_run(INNER, "nft add rule inet wall in tcp flags rst drop");
	sever_and_resume(pair, pair.self);
	expect_working(pair);
}

TEST(firewall, L10_the_inner_side_fails_over_to_another_interface)
{
	hosts_open(NULL);
	short_timeouts();
	for (size_t i = 0; i < COUNT_OF(verdicts); i++) {
		struct load load =
			(raise_firewall(verdicts[i]), load_on(pair_dialled_from_inside()));

		load_run(&load);
		hosts_block("first");
		load_run(&load);
		load_run(&load);
		CHECK_TRUE(peer_value(load.pair.self, 0, FI_TIDE_PEER_RESUMES));
		load_finish(&load);
		unblock();
	}
}

TEST(firewall, L10_a_restart_inside_resets_the_link_and_opens_another)
{
	struct pair pair = (hosts_open(NULL), raise_firewall("reject"), pair_probed(ONE_WAY));
	struct op *receive = post_recv(pair.self, XFER(.tag = 1, .size = SMALL));

	node_restart(pair.peer);
	exchange(pair.peer, insert_peer(pair.peer, pair.self), pair.self, SMALL);
	expect_error(receive, FI_ECONNRESET);
	expect_working(pair);
}

TEST(firewall, L10_a_removal_inside_does_not_silence_the_outer_side)
{
	hosts_open(NULL);
	/* The answer to the removal cannot wait for the end of a probe that is dropped. */
	setting_ms("FI_TIDE_LINGER_MS", 2 * SHORT_MS);
	for (size_t i = 0; i < COUNT_OF(verdicts); i++) {
		struct pair pair = (raise_firewall(verdicts[i]), pair_dialled_from_inside());

		CHECK_OK(remove_peer(pair.peer, 0));
		expect_event(pair.self, FI_TIDE_EVENT_REMOVED);
		drive_for(BEYOND_TIMEOUTS_MS);
		expect_quiet(pair.self);
		post_send(pair.self, XFER(.size = LARGE, .seed = 1));
		expect_payload(post_recv(pair.peer, XFER(.addr = ANY, .size = LARGE)), LARGE, 1);
		nodes_close_all();
	}
}

TEST(firewall, L10_a_removal_outside_ends_the_link_and_the_inner_side_opens_another)
{
	struct pair pair = (hosts_open(NULL), raise_firewall("drop"), pair_probed(ONE_WAY));

	CHECK_OK(remove_peer(pair.self, 0));
	expect_event(pair.peer, FI_TIDE_EVENT_REMOVED);
	expect_down(pair.peer, 0);
	CHECK_EQ(insert_peer(pair.self, pair.peer), 0);
	exchange(pair.peer, 0, pair.self, SMALL);
	expect_working(pair);
}

TEST(firewall, L10_without_one_a_removal_by_the_dialler_ends_the_link)
{
	struct pair pair = (hosts_open(NULL), pair_dialled_from_inside());

	CHECK_OK(remove_peer(pair.peer, 0));
	expect_event(pair.self, FI_TIDE_EVENT_REMOVED);
	expect_down(pair.self, 0);
	CHECK_EQ(log_count(pair.self, TWO_WAY), 1);
}

TEST(firewall, L11_neither_side_evicts_a_link_that_only_one_can_open)
{
	struct pair pair;

	setting("FI_TIDE_LINKS_MAX", "1");
	hosts_open(NULL);
	raise_firewall(verdicts[1]);
	pair = pair_probed(ONE_WAY);
	for (int host = OUTER; host <= INNER; host++) {
		struct node *node = host == OUTER ? pair.self : pair.peer,
			    *other = host_spawn(host);

		exchange(node, insert_peer(node, other), other, SMALL);
		expect_up(node);
		CHECK_EQ(expect_notice(node, FI_TIDE_EVENT_LINK_IDLE)->addr, 1);
	}
	expect_undisturbed(pair, 1);
}

#define CLIENTS 12

/* Room for each client's link, but not for a probe of both its addresses. */
static void leave_few_descriptors(struct node *node, void *held)
{
	struct rlimit limit;

	(void) node;
	CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = *(size_t *) held + 5 * CLIENTS / 2;
	CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
}

static void open_a_file(struct node *node, void *unused)
{
	(void) node;
	(void) unused;
	CHECK_OK(close(dup(STDERR_FILENO)));
}

TEST(firewall, L11_probes_leave_the_application_some_descriptors)
{
	struct node *server, *clients[CLIENTS];
	struct op *sends[CLIENTS];
	size_t held;

	hosts_open(NULL);
	raise_firewall(verdicts[0]);
	server = host_spawn(OUTER);
	for (size_t i = 0; i < CLIENTS; i++)
		clients[i] = host_spawn(INNER);
	held = usage_of(server).descriptors;
	node_call(server, leave_few_descriptors, &held, sizeof(held));
	node_stop(server);
	for (size_t i = 0; i < CLIENTS; i++)
		sends[i] = post_send(clients[i], XFER(.addr = insert_peer(clients[i], server)));
	node_continue(server);
	for (size_t i = 0; i < CLIENTS; i++)
		expect_done(sends[i]);
	for (int i = 0; i < 20; i++) {
		drive_for(QUIET_MS);
		node_call(server, open_a_file, NULL, 0);
	}
}

TEST(firewall, L3_the_death_of_the_dialler_is_noticed_within_a_second_with_or_without_one)
{
	hosts_open(NULL);
	for (int walled = 0; walled < 2; walled++) {
		struct pair pair = pair_probed(walled ? ONE_WAY : TWO_WAY);
		uint64_t start;

		node_kill(pair.peer);
		start = now_ms();
		expect_down(pair.self, FI_ECONNRESET);
		CHECK_TRUE(now_ms() - start < scaled_time(1000));
		nodes_close_all();
		raise_firewall("reject");
	}
}

/* Only the inner side has a short link timeout. */
static struct pair pair_impatient_inside(void)
{
	struct pair pair = {.self = host_spawn(OUTER)};

	log_capture(pair.self);
	setting_ms("FI_TIDE_LINK_TIMEOUT_MS", 2 * SHORT_MS);
	pair.peer = host_spawn(INNER);
	pair_link(pair.peer, pair.self);
	AWAIT(log_count(pair.self, ONE_WAY));
	return pair;
}

TEST(firewall, L10_an_inner_side_that_gives_its_path_up_is_not_taken_for_dead)
{
	struct pair pair;

	hosts_open(NULL);
	raise_firewall("reject");
	setting_ms("FI_TIDE_LINGER_MS", EXPIRING_LINGER_MS); /* the link never comes back */
	pair = pair_impatient_inside();
	host_run(INNER, "nft add rule inet wall in iifname != lo drop");
	AWAIT(state_of(pair.self, 0) != FI_TIDE_LINK_UP);
	drive_for(BEYOND_GRACE_MS);
	CHECK_EQ(state_of(pair.self, 0), FI_TIDE_LINK_RESUMING);
}

/* The inner host then resets the path, as a NAT does that has forgotten it. */
static void expect_death_with_input_unread_noticed(struct pair pair)
{
	struct op *receive = post_recv(pair.self, XFER(.tag = 1, .size = SMALL));
	uint64_t start;

	node_stop(pair.peer);
	post_send(pair.self, XFER(.size = SMALL));
	host_run(INNER, "until ss -Htn | grep -q '^ESTAB *[1-9]'; do sleep 0.01; done");
	node_kill(pair.peer);
	start = now_ms();
	expect_down(pair.self, FI_ECONNRESET);
	CHECK_TRUE(now_ms() - start < scaled_time(1000));
	expect_error(receive, FI_ECONNRESET);
	nodes_close_all();
}

TEST(firewall, L3_a_death_inside_with_input_unread_is_noticed_within_a_second)
{
	hosts_open(NULL);
	for (size_t i = 0; i < COUNT_OF(verdicts); i++) {
		raise_firewall(verdicts[i]);
		expect_death_with_input_unread_noticed(pair_with_sentinel());
	}
	check_case("the firewall is declared");
	setting("FI_TIDE_FIREWALL_ADDR", "yes");
#ifdef HAVE_LIBSODIUM
	setting("FI_TIDE_AUTH_KEY", "the tide turns at six");
	setting("FI_TIDE_ENCRYPT", "yes");
#endif
	expect_death_with_input_unread_noticed(pair_with_sentinel());
}

TEST(firewall, L3_a_nat_that_forgets_every_connection_costs_no_message_and_hides_no_death)
{
	struct load load;

	hosts_open(NULL);
	raise_firewall("reject");
	setting("FI_TIDE_LINK_PING_MS", "1000");
	load = load_on(pair_with_sentinel());
	load_run(&load);
	node_stop(load.pair.peer);
	host_run(INNER, "nft add rule inet wall in iifname != lo reject with tcp reset");
	AWAIT(log_count(load.pair.self, SENTINEL_LOST) &&
	      state_of(load.pair.self, 0) != FI_TIDE_LINK_UP);
	drive_for(BEYOND_GRACE_MS);
	CHECK_EQ(state_of(load.pair.self, 0), FI_TIDE_LINK_RESUMING);
	raise_firewall("reject");
	node_continue(load.pair.peer);
	load_run(&load);
	stream_finish(&load.out);
	stream_finish(&load.in);
	expect_undisturbed(load.pair, load.epoch);
	AWAIT(sentinels_of(load.pair.self));
	expect_death_with_input_unread_noticed(load.pair);
}

/* Has the outer host answer the present sentinel's packets in that way. */
static void forget_sentinel(const char *verdict)
{
	char command[512];

	snprintf(command, sizeof(command),
		 "port=$(ss -Htno | awk '/keepalive/ { sub(/.*:/, \"\", $5); print $5 }')\n"
		 "nft \"add table nat; add chain nat in { type filter hook input priority 0; }\n"
		 "add rule nat in tcp sport $port %s\"",
		 verdict);
	host_run(OUTER, command);
}

TEST(firewall, L3_a_sentinel_that_is_reset_is_replaced_and_the_path_stays)
{
	struct pair pair;

	hosts_open(NULL);
	raise_firewall("reject");
	setting("FI_TIDE_LINK_PING_MS", "1000");
	pair = pair_with_sentinel();
	forget_sentinel("reject with tcp reset");
	AWAIT(log_count(pair.self, SENTINEL_KEPT) == 2);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_RESUMES), 0);
	expect_death_with_input_unread_noticed(pair);
}

TEST(firewall, L3_a_resume_replaces_a_sentinel_that_was_lost_in_silence)
{
	struct pair pair = (hosts_open(NULL), raise_firewall("reject"), pair_with_sentinel());

	forget_sentinel("drop");
	sever_and_resume(pair, pair.peer);
	AWAIT(log_count(pair.self, SENTINEL_KEPT) == 2);
	expect_death_with_input_unread_noticed(pair);
}

TEST(firewall, L11_a_sentinel_ends_with_its_link)
{
	struct pair pair = (hosts_open(NULL), raise_firewall("reject"), pair_with_sentinel());

	sever_and_resume(pair, pair.peer);
	AWAIT(log_count(pair.self, SENTINEL_KEPT) == 2 && sentinels_of(pair.peer) == 1);
	CHECK_EQ(sentinels_of(pair.self), 1);
	CHECK_OK(remove_peer(pair.self, 0));
	AWAIT(!sentinels_of(pair.self) && !sentinels_of(pair.peer));
}

TEST(firewall, L10_a_sentinel_is_dismissed_once_a_late_probe_gets_through)
{
	struct pair pair = (hosts_open(NULL), raise_firewall("drop"), pair_with_sentinel());

	hosts_heal();
	/* TCP's second SYN gets through, unless the host is so slow that the probe has ended. */
	AWAIT(log_count(pair.self, " be dialled"));
	if (log_count(pair.self, TWO_WAY))
		AWAIT(!sentinels_of(pair.self) && !sentinels_of(pair.peer));
	expect_working(pair);
}

TEST(firewall, L10_without_one_no_sentinel_is_dialled)
{
	struct pair pair = (hosts_open(NULL), pair_unlinked());
	uint64_t start = (log_capture(pair.peer), now_ms());
	bool prompt;

	exchange(pair.peer, 0, pair.self, SMALL);
	AWAIT(log_count(pair.self, TWO_WAY));
	prompt = now_ms() - start < PROBE_WAIT_MS;
	drive_for(2 * PROBE_WAIT_MS);
	CHECK_TRUE(!prompt || !log_count(pair.peer, "dialling a sentinel"));
	AWAIT(!sentinels_of(pair.self) && !sentinels_of(pair.peer));
}

static void listen_in_silence_step(struct node *node, void *unused)
{
	const struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(4999)};
	int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	(void) node;
	(void) unused;
	CHECK_OK(bind(listener, (const struct sockaddr *) &address, sizeof(address)));
	CHECK_OK(listen(listener, 8));
}

TEST(firewall, L10_a_probe_that_is_led_to_a_silent_stranger_ends)
{
	struct pair pair;

	hosts_open(NULL);
	host_run(INNER,
		 "nft 'add table nat; add chain nat in { type nat hook prerouting priority 0; }\n"
		 "add rule nat in meta l4proto tcp redirect to :4999'");
	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", SHORT_MS);
	pair = pair_unlinked();
	node_call(pair.peer, listen_in_silence_step, NULL, 0);
	exchange(pair.peer, 0, pair.self, SMALL);
	AWAIT(log_count(pair.self, ONE_WAY));
	expect_working(pair);
}

TEST(firewall, L10_an_endpoint_that_declares_it_is_never_dialled)
{
	struct pair pair = {.self = (hosts_open(NULL), raise_firewall("drop"), host_spawn(OUTER))};

	setting("FI_TIDE_FIREWALL_ADDR", "yes");
	pair.peer = host_spawn(INNER);
	node_call(pair.self, option_step, &(bool){false}, sizeof(bool));
	node_call(pair.peer, option_step, &(bool){true}, sizeof(bool));
	CHECK_EQ(insert_peer(pair.self, pair.peer), 0);
	exchange(pair.peer, insert_peer(pair.peer, pair.self), pair.self, SMALL);
	expect_up(pair.self);
	expect_up(pair.peer);
	sever_and_resume(pair, pair.self);
	expect_working(pair);
	node_close(pair.peer);
	expect_down(pair.self, 0);
	expect_barred(pair.self);
	host_run(INNER, "nft list chain inet wall in | grep -q 'counter packets 0 '");
}
