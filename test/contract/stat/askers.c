/* Askers that are slow, many or wrong disturb neither the job nor fi_tide_stat. */
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "api/stat.h"
#include "contract/stat/fixture.h"

#define IDLE_PEERS 200
#define OTHER_USER 12345

/* Gives the node a report of several pieces. A receive opens no link, so nothing is dialled. */
static void add_idle_peers(struct node *node)
{
	union name name = node->name;

	for (uint16_t port = 1; port <= IDLE_PEERS; port++) {
		name.in.sin_port = htons(port);
		post_recv(node, XFER(.addr = insert_name(node, &name)));
	}
}

TEST(stat, askers_that_stop_hold_up_nothing_and_give_way)
{
	struct pair pair = pair_apart(CONFIG());
	int askers[3 * TIDE_STAT_ASKERS];
	struct tide_stat_reply first;

	add_idle_peers(pair.self);
	for (size_t i = 0; i < COUNT_OF(askers); i++) {
		askers[i] = asker_open();
		asker_send(askers[i], TIDE_STAT_VERSION, 0);
	}
	expect_working(pair);
	CHECK_EQ(count_text(json_of(pair.self), "'state': 'down'"), IDLE_PEERS);

	first = asker_receive(askers[0]);
	CHECK_TRUE(!first.error && first.size > 3 * (uint64_t) TIDE_STAT_PIECE_MAX);
	asker_send(askers[0], TIDE_STAT_VERSION, TIDE_STAT_PIECE_MAX);
	CHECK_EQ(asker_receive(askers[0]).error, EBUSY);
	for (size_t i = 0; i < COUNT_OF(askers); i++)
		CHECK_OK(close(askers[i]));
}

TEST(stat, an_asker_that_fills_the_socket_stalls_neither_links_nor_the_close)
{
	struct node *self = node_open(CONFIG());
	int asker = asker_open();

	add_idle_peers(self);
	for (int i = 0; i < 100; i++)
		asker_send(asker, TIDE_STAT_VERSION, 0);
	/* Only the thread that answers can accept a link. */
	link_up(self, node_spawn(CONFIG()));
	node_close(self);
	CHECK_OK(close(asker));
}

TEST(stat, asking_amid_traffic_loses_nothing)
{
	struct node *self = node_open(CONFIG()), *peer = node_spawn(CONFIG());
	struct stream stream = {.sender = peer, .receiver = self, .random = 1};
	int asker = asker_open();

	link_up(self, peer);
	for (int i = 0; i < 20; i++) {
		asker_send(asker, TIDE_STAT_VERSION, 0);
		stream_run(&stream, 4);
		CHECK_OK(asker_receive(asker).error);
	}
	stream_finish(&stream);
	CHECK_OK(close(asker));
}

TEST(stat, wrong_requests_get_an_error_or_nothing)
{
	struct node *self = node_open(CONFIG());
	int asker = asker_open();

	add_idle_peers(self);
	CHECK_EQ(send(asker, "?", 1, 0), 1);
	asker_send(asker, TIDE_STAT_VERSION + 1, 0);
	CHECK_EQ(asker_receive(asker).error, EPROTONOSUPPORT);
	asker_send(asker, TIDE_STAT_VERSION, 0);
	asker_send(asker, TIDE_STAT_VERSION, asker_receive(asker).size);
	CHECK_EQ(asker_receive(asker).error, EBUSY);
	CHECK_OK(close(asker));
}

/* Requests are served in order, so an answer to the first would come before the second's. */
TEST(stat, another_user_gets_no_answer)
{
	int other, ours;

	node_open(CONFIG());
	other = asker_open();
	ours = asker_open();
	if (getuid() || setresuid(OTHER_USER, 0, 0))
		skip_test("this needs root, and a second user");
	asker_send(other, TIDE_STAT_VERSION, 0);
	CHECK_OK(setresuid(0, 0, 0));
	asker_send(ours, TIDE_STAT_VERSION, 0);
	CHECK_OK(asker_receive(ours).error);
	CHECK_TRUE(recv(other, &(char){0}, 1, 0) < 0 && errno == EAGAIN);
	CHECK_OK(close(other));
	CHECK_OK(close(ours));
}
