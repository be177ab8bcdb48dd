/* L11: the bound on links. test/crowd has the cases with many peers. */
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "contract/fault/sockets.h"
#include "contract/harness/fixture.h"

#define PEERS_MAX 24
#define DESCRIPTORS 256

/* A hub in this process. Each peer is at its own number in the hub's AV, and knows the hub as 0. */
struct star {
	struct node *hub;
	struct node *peers[PEERS_MAX];
	size_t count;
};

static struct star make_star(const char *links_max, size_t count)
{
	struct star star = {.count = count};

	setting("FI_TIDE_LINKS_MAX", links_max);
	star.hub = node_open(CONFIG(.notices = count < 4));
	setting("FI_TIDE_LINKS_MAX", NULL);
	for (size_t i = 0; i < count; i++) {
		star.peers[i] = node_spawn(CONFIG(.notices = count < 4));
		insert_peer(star.hub, star.peers[i]);
		insert_peer(star.peers[i], star.hub);
	}
	return star;
}

/* A bit for each peer whose link is neither down nor evicted. */
static unsigned links_of(const struct star *star)
{
	unsigned links = 0;

	for (size_t i = 0; i < star->count; i++) {
		uint64_t state = state_of(star->hub, i);

		links |= (unsigned) (state != FI_TIDE_LINK_DOWN && state != FI_TIDE_LINK_IDLE) << i;
	}
	return links;
}

static void send_to(const struct star *star, size_t peer)
{
	exchange(star->hub, peer, star->peers[peer], SMALL);
}

static void hear_from(const struct star *star, size_t peer)
{
	exchange(star->peers[peer], 0, star->hub, SMALL);
}

TEST(bound, L11_the_least_recently_used_link_is_closed)
{
	struct star star = make_star("2", 3);

	send_to(&star, 0);
	send_to(&star, 1);
	send_to(&star, 0);
	send_to(&star, 2);
	AWAIT(links_of(&star) == (1 << 0 | 1 << 2));
	hear_from(&star, 0);
	hear_from(&star, 1);
	AWAIT(links_of(&star) == (1 << 0 | 1 << 1));
	/* The link has had a message from this peer by now, so the next takes the fast path. */
	hear_from(&star, 0);
	send_to(&star, 2);
	AWAIT(links_of(&star) == (1 << 0 | 1 << 2));
	drive_for(QUIET_MS);
	CHECK_EQ(links_of(&star), 1 << 0 | 1 << 2);
}

TEST(bound, L11_an_eviction_is_no_reset)
{
	struct star star = make_star("1", 2);
	struct node *hub = star.hub, *peer = star.peers[0];
	struct op *here = post_recv(hub, XFER(.tag = 2, .size = LARGE));
	struct op *there = post_recv(peer, XFER(.tag = 2, .size = LARGE));

	deliver(peer, XFER(.tag = 1, .size = SMALL, .seed = 1));
	send_to(&star, 1);
	expect_up(hub);
	expect_up(hub);
	CHECK_EQ(expect_notice(hub, FI_TIDE_EVENT_LINK_IDLE)->addr, 0);
	expect_up(peer);
	CHECK_EQ(expect_notice(peer, FI_TIDE_EVENT_LINK_IDLE)->cause, 0);
	expect_quiet(hub);
	expect_quiet(peer);

	deliver(peer, XFER(.tag = 1, .size = SMALL, .seed = 2));
	expect_payload(post_recv(hub, XFER(.tag = 1, .size = SMALL)), SMALL, 1);
	expect_payload(post_recv(hub, XFER(.tag = 1, .size = SMALL)), SMALL, 2);
	post_send(peer, XFER(.tag = 2, .size = LARGE, .seed = 3));
	post_send(hub, XFER(.tag = 2, .size = LARGE, .seed = 4));
	expect_payload(here, LARGE, 3);
	expect_payload(there, LARGE, 4);
}

TEST(bound, L11_messages_keep_their_order_while_links_come_and_go)
{
	struct star star = make_star("1", 4);
	uint64_t random = 1, sent[PEERS_MAX][2] = {{0}};

	for (size_t left = scaled_count(400); left; left--) {
		size_t peer = random_below(&random, star.count), inward = random_below(&random, 2);

		post_send(inward ? star.peers[peer] : star.hub,
			  XFER(.addr = inward ? 0 : peer, .size = SMALL,
			       .seed = sent[peer][inward]++));
		if (!random_below(&random, 8))
			drive_for(2);
	}
	for (size_t i = 0; i < star.count; i++) {
		for (uint64_t seed = 0; seed < sent[i][0]; seed++)
			expect_payload(post_recv(star.peers[i], XFER(.size = SMALL)), SMALL, seed);
		for (uint64_t seed = 0; seed < sent[i][1]; seed++)
			expect_payload(post_recv(star.hub, XFER(.addr = i, .size = SMALL)), SMALL,
				       seed);
	}
	AWAIT(__builtin_popcount(links_of(&star)) == 1);
}

/* Each visit follows an eviction, or crosses one. Over TCP the links are encrypted. */
TEST(bound, L11_evictions_go_with_encryption_watching_and_rma_and_leak_nothing)
{
	struct star star;
	struct usage before;
	uint64_t random = 1;

#ifdef HAVE_LIBSODIUM
	if (expected_path() == FI_TIDE_PATH_TCP) {
		setting("FI_TIDE_AUTH_KEY", "the tide turns at six");
		setting("FI_TIDE_ENCRYPT", "yes");
	}
#endif
	setting("FI_TIDE_WATCH_PEERS", "1");
	star = make_star("1", 4);
	for (size_t i = 0; i < star.count; i++)
		region_open(star.peers[i], 128 * KIB, REMOTE_ACCESS, 1);
	send_to(&star, 0);
	before = usage_of(NULL);
	for (uint64_t seed = 1; seed <= scaled_count(40); seed++) {
		const size_t i = random_below(&random, star.count);
		const struct xfer xfer = {.addr = i,
					  .size = 1 + random_below(&random, 128 * KIB),
					  .seed = seed,
					  .key = 1};
		struct op *reply = post_recv(star.hub, xfer), *read;

		post_send(star.peers[i], XFER(.size = xfer.size, .seed = seed));
		expect_payload(reply, xfer.size, seed);
		expect_done(post_write(star.hub, xfer));
		hear_from(&star, i ^ 1);
		read = post_read(star.hub, xfer);
		expect_done(read);
		CHECK_TRUE(op_holds(read, 0, xfer.size, seed));
	}
	AWAIT(usage_of(NULL).descriptors <= before.descriptors);
}

TEST(bound, L11_a_send_withdraws_the_request_to_close)
{
	struct star star = make_star("1", 2);
	uint64_t epoch;

	send_to(&star, 0);
	epoch = peer_value(star.hub, 0, FI_TIDE_PEER_EPOCH);
	node_stop(star.peers[0]);
	send_to(&star, 1);
	drive_for(QUIET_MS);
	expect_done(post_send(star.hub, XFER(.size = SMALL, .seed = 1)));
	node_continue(star.peers[0]);
	expect_payload(post_recv(star.peers[0], XFER(.size = SMALL)), SMALL, 1);
	AWAIT(links_of(&star) == 1 << 0);
	CHECK_EQ(peer_value(star.hub, 0, FI_TIDE_PEER_EPOCH), epoch);
}

TEST(bound, L11_a_link_with_an_unfinished_transfer_stays)
{
	struct star star = make_star("1", 2);
	struct op *send = post_send(star.peers[0], XFER(.size = LARGE, .seed = 1));

	expect_unexpected(star.hub, 1);
	send_to(&star, 1);
	AWAIT(links_of(&star) == 1 << 0);
	expect_payload(post_recv(star.hub, XFER(.size = LARGE)), LARGE, 1);
	expect_done(send);
}

TEST(bound, L11_a_link_that_either_side_watches_stays)
{
	struct star star = (setting("FI_TIDE_WATCH_PEERS", "1"), make_star("1", 3));

	post_recv(star.hub, XFER(.addr = 0, .tag = 1));
	post_recv(star.peers[1], XFER(.tag = 1));
	expect_up(star.peers[0]);
	expect_up(star.peers[1]);
	expect_done(post_send(star.hub, XFER(.addr = 2)));
	AWAIT(links_of(&star) == (1 << 0 | 1 << 1));
	expect_quiet(star.peers[0]);
	expect_quiet(star.peers[1]);

	expect_done(post_send(star.hub, XFER(.addr = 1, .tag = 1)));
	AWAIT(links_of(&star) == 1 << 0);
}

/* Leaves this process that many descriptors, which the application could have had too. */
static void leave_descriptors(size_t spare)
{
	struct rlimit limit;

	CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = DESCRIPTORS;
	CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
	for (size_t open = usage_of(NULL).descriptors; open < DESCRIPTORS - spare; open++)
		CHECK_TRUE(dup(STDERR_FILENO) >= 0);
}

TEST(bound, L11_the_default_allows_for_the_descriptors_of_the_application)
{
	struct star star = make_star(NULL, PEERS_MAX);

	leave_descriptors(PEERS_MAX - 4);
	for (size_t i = 0; i < star.count; i++)
		hear_from(&star, i);
	AWAIT(usage_of(NULL).descriptors < DESCRIPTORS - 4);
}

TEST(bound, L11_an_idle_endpoint_gives_descriptors_up_for_another)
{
	struct star star = make_star(NULL, PEERS_MAX), other = star;

	other.hub = node_open(CONFIG());
	leave_descriptors(2 * PEERS_MAX);
	for (size_t i = 0; i < star.count; i++)
		send_to(&star, i);
	CHECK_EQ(__builtin_popcount(links_of(&star)), PEERS_MAX);
	for (size_t i = 0; i < star.count; i++)
		CHECK_EQ(insert_peer(other.hub, star.peers[i]), i);
	/* Links with a long message that nobody receives cannot be closed. */
	for (size_t i = 0; i < star.count; i++)
		post_send(other.hub, XFER(.addr = i, .size = 128 * KIB));
	for (size_t i = 0; i < star.count; i++)
		AWAIT(state_of(other.hub, i) == FI_TIDE_LINK_UP);
	AWAIT(__builtin_popcount(links_of(&star)) < PEERS_MAX);
}

static void leave_too_few(struct node *node, void *unused)
{
	(void) node;
	(void) unused;
	leave_descriptors(PEERS_MAX - 8);
}

TEST(bound, L11_with_no_idle_link_a_send_fails_in_time_and_one_line_says_why)
{
	struct star star = make_star(NULL, PEERS_MAX);
	struct op *sends[PEERS_MAX] = {NULL};
	int errors;

	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", 4 * SHORT_MS);
	star.hub = node_spawn(CONFIG());
	errors = stderr_capture(star.hub);
	node_call(star.hub, leave_too_few, NULL, 0);
	for (size_t i = 0; i < PEERS_MAX; i++)
		sends[i] = post_send(star.hub, XFER(.addr = insert_peer(star.hub, star.peers[i]),
						    .size = 128 * KIB));
	expect_unreachable(sends[PEERS_MAX - 1]);
	expect_alert(errors, "ulimit -n");

	for (size_t i = 0; i < star.count; i++)
		post_recv(star.peers[i], XFER(.addr = ANY, .size = 128 * KIB));
	expect_done(sends[0]);
	send_to(&star, PEERS_MAX - 1);
}

/* The connect timeout, which would drop them too, is beyond the test's deadline. */
TEST(bound, L9_silent_clients_cannot_keep_the_last_descriptors)
{
	struct node *hub, *peer;
	struct socket_name door;

	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", 2 * DEADLINE_MS);
	hub = node_spawn(CONFIG());
	peer = node_spawn(CONFIG());
	door = listener_of(hub);
	node_call(hub, leave_too_few, NULL, 0);
	for (size_t i = 0; i < PEERS_MAX / 2; i++)
		dial(&door);
	link_up(peer, hub);
}
