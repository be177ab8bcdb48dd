/* What fi_tide_stat shows. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "contract/cm/fixture.h"
#include "contract/stat/fixture.h"

#define SECRET 0x5ec7e7c0ffeeULL

static const char *path_name(void)
{
	enum fi_tide_path path = expected_path();

	return path == FI_TIDE_PATH_SHM ? "shm" : path == FI_TIDE_PATH_TCP ? "tcp" : "verbs";
}

/* `peer` waits for tag 7 and has been sent tag 8, and makes no more calls. */
static struct pair stuck_pair(void)
{
	struct pair pair = pair_apart(CONFIG());

	post_recv(pair.peer, XFER(.tag = 7, .ignore = 0xf00, .size = 100));
	post_recv(pair.peer, XFER(.addr = ANY, .tag = 9, .size = 200));
	deliver(pair.self, XFER(.tag = 8, .size = 33));
	deliver(pair.self, XFER(.untagged = true, .size = 44));
	node_hold(pair.peer, true);
	return pair;
}

TEST(stat, json_shows_a_process_that_makes_no_call)
{
	struct pair pair = stuck_pair();
	const struct spelling sender = spelled(pair.self);
	const char *json = json_of(pair.peer);

	expect_text(
		json,
		"{'pid': %d, 'endpoints': [\n  {'address': '%s', 'type': 'rdm', "
		"'state': 'open', 'rx_context': 'own', 'rx_posted': 2, 'rx_unexpected': 2,\n"
		"   'peers': [\n    {'address': '%s', 'index': 0, 'state': 'up', 'path': '%s', ",
		pair.peer->pid, spelled(pair.peer).text, sender.text, path_name());
	expect_text(json,
		    "'tx_credits': %d, 'rx_window': %d, 'rx_credits': %d, 'tx_queued': 0, "
		    "'rx_posted': 1, 'rx_unexpected': 2, 'rx_matched': 0, ",
		    (int) peer_value(pair.peer, 0, FI_TIDE_PEER_TX_CREDITS),
		    (int) peer_value(pair.peer, 0, FI_TIDE_PEER_RX_WINDOW),
		    (int) peer_value(pair.peer, 0, FI_TIDE_PEER_RX_CREDITS));
	expect_text(
		json,
		"}],\n   'receives': [\n"
		"    {'context': 0, 'address': '%s', 'index': 0, 'tag': '0x7', "
		"'ignore': '0xf00', 'size': 100},\n"
		"    {'context': 0, 'address': null, 'index': null, 'tag': '0x9', "
		"'ignore': '0x0', 'size': 200}],\n   'messages': [\n"
		"    {'context': 0, 'address': '%s', 'index': 0, 'tag': null, 'size': 44},\n"
		"    {'context': 0, 'address': '%s', 'index': 0, 'tag': '0x8', 'size': 33}]}]}\n",
		sender.text, sender.text, sender.text);
}

/* Squeezes each run of blanks into one. */
static const char *squeezed(char *text)
{
	char *to = text;

	for (const char *from = text; *from; from++) {
		if (from[0] != ' ' || from[1] != ' ')
			*to++ = *from;
	}
	*to = '\0';
	return text;
}

TEST(stat, the_tables_show_the_same)
{
	struct pair pair = stuck_pair();
	const struct spelling spelling = spelled(pair.self);
	const char *sender = strrchr(spelling.text, '/') + 1;
	const char *tables = squeezed(run_stat("%d", pair.peer->pid)->text);

	expect_text(tables, "(rdm, open, own receive context): 2 posted, 2 unexpected\n");
	expect_text(tables, "UNEXP MATCHED SENT RCVD\n %s 0 up %s %d %d 0 1 2 0 %d %d\n", sender,
		    path_name(), (int) peer_value(pair.peer, 0, FI_TIDE_PEER_TX_CREDITS),
		    (int) peer_value(pair.peer, 0, FI_TIDE_PEER_RX_CREDITS),
		    (int) peer_value(pair.peer, 0, FI_TIDE_PEER_TX_MESSAGES),
		    (int) peer_value(pair.peer, 0, FI_TIDE_PEER_RX_MESSAGES));
	expect_text(tables, "IGNORE BYTES\n %s 0 0 0x7 0xf00 100\n any - 0 0x9 0x0 200\n", sender);
	expect_text(tables, "TAG BYTES\n %s 0 0 - 44\n %s 0 0 0x8 33\n", sender, sender);
}

TEST(stat, only_the_oldest_entries_are_listed_and_all_are_counted)
{
	struct pair pair = pair_apart(CONFIG());
	const char *json;

	for (uint64_t i = 0; i < 10; i++) {
		post_recv(pair.peer, XFER(.tag = 0x100 + i));
		deliver(pair.self, XFER(.tag = 0x200 + i));
	}
	json = json_of(pair.peer);
	expect_text(json, "'own', 'rx_posted': 10, 'rx_unexpected': 10,");
	for (unsigned i = 0; i < 10; i++) {
		CHECK_EQ(count_text(json, "'0x%x'", 0x100 + i), i < 8);
		CHECK_EQ(count_text(json, "'0x%x'", 0x200 + i), i < 8);
	}
}

TEST(stat, no_payload_cq_data_or_key_is_shown)
{
	struct node *self, *peer;
	struct op *send;
	const char *json;

#ifdef HAVE_LIBSODIUM
	setting("FI_TIDE_AUTH_KEY", "a-secret-key");
#endif
	self = node_open(CONFIG());
	peer = node_spawn(CONFIG());
	insert_peer(self, peer);
	region_open(peer, SMALL, REMOTE_ACCESS, SECRET);
	send = op_new(self, OP_SEND,
		      XFER(.size = SMALL, .data = SECRET, .flags = FI_REMOTE_CQ_DATA));
	snprintf((char *) send->buffer, SMALL, "a-secret-payload");
	expect_done(op_post(send));
	deliver(self, XFER(.size = SMALL));
	json = json_of(peer);
	CHECK_EQ(count_text(json, "'index': null, 'tag': '0x0', 'size': 64}"), 2);
	CHECK_EQ(count_text(json, "secret") + count_text(json, "%llx", SECRET) +
			 count_text(json, "%llu", SECRET),
		 0);
}

TEST(stat, every_domain_and_endpoint_is_shown_and_a_shared_context_once)
{
	struct node *first = node_open(CONFIG(.srx = true));
	struct node *second = node_open(CONFIG(.srx = true, .beside = first));
	struct node *apart = node_open(CONFIG(.threading = FI_THREAD_SAFE));
	struct node *own_worker = node_open(CONFIG(.beside = apart));
	struct node *bare = node_open(CONFIG(.bare = true, .beside = apart));
	const char *json;

	CHECK_OK(fi_endpoint(bare->domain, bare->info, &bare->ep, NULL));
	post_recv(second, XFER(.addr = ANY, .tag = 5));
	json = json_of(first);
	CHECK_EQ(count_text(json, "'type': 'rdm'"), 4);
	CHECK_EQ(count_text(json, "'tag': '0x5'"), 1);
	CHECK_EQ(count_text(json, "'shared', 'rx_posted': 1,"), 1);
	expect_text(json, "'%s'", spelled(own_worker).text);
}

TEST(stat, a_connected_endpoint_has_its_one_peer)
{
	struct pair pair = cm_advance(node_open(CM_CLIENT), node_spawn(CM_SERVER), CM_CONNECTED);
	const char *json;

	deliver(pair.self, XFER(.tag = 3, .size = SMALL));
	json = json_of(pair.peer);
	expect_text(json, "'type': 'msg'");
	expect_text(json, "'index': null, 'state': 'up', 'path': '%s'", path_name());
	expect_text(json, "'index': null, 'tag': '0x3', 'size': 64}");
}

TEST(stat, an_evicted_peer_does_not_look_dead)
{
	struct node *hub = (setting("FI_TIDE_LINKS_MAX", "1"), node_open(CONFIG()));
	struct node *evicted = node_spawn(CONFIG());

	link_up(hub, evicted);
	link_up(hub, node_spawn(CONFIG()));
	AWAIT(state_of(hub, 0) != FI_TIDE_LINK_UP);
	expect_text(json_of(hub), "'index': 0, 'state': 'idle', 'path': null");
}

TEST(stat, an_endpoint_that_waits_for_a_stopped_peer_is_closing)
{
	struct node *closer = node_spawn(CONFIG()), *peer = node_spawn(CONFIG());
	struct flood flood = {.size = 4 * KIB, .limit = UINT64_MAX};

	link_up(closer, peer);
	node_stop(peer);
	flood_until_blocked(closer, &flood);
	node_start(closer, close_endpoint, NULL, 0);
	SPIN_UNTIL(count_text(json_of(closer), "'state': 'closing'"));
	CHECK_EQ(count_text(json_of(closer), "'state': 'up'"), 1);
	node_continue(peer);
	node_finish(closer, NULL, 0);
}

static void allow_no_descriptor(struct node *node, void *saved)
{
	struct rlimit *limit = saved;

	(void) node;
	CHECK_OK(getrlimit(RLIMIT_NOFILE, limit));
	/* Not 0, since poll refuses to watch more descriptors than the limit. */
	CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, limit->rlim_max}));
	CHECK_TRUE(dup(STDERR_FILENO) < 0 && errno == EMFILE);
}

static void restore_limit(struct node *node, void *saved)
{
	(void) node;
	CHECK_OK(setrlimit(RLIMIT_NOFILE, saved));
}

TEST(stat, a_process_that_is_out_of_descriptors_answers)
{
	struct node *starved = node_spawn(CONFIG());
	struct rlimit limit = {0};

	node_call(starved, allow_no_descriptor, &limit, sizeof(limit));
	CHECK_EQ(count_text(json_of(starved), "'type': 'rdm'"), 1);
	node_call(starved, restore_limit, &limit, sizeof(limit));
}
