/* L9: clients of the endpoint's port that are no peers. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "contract/fault/sockets.h"
#include "contract/link/traffic.h"

#define CLIENTS 50

struct scene {
	struct pair pair; /* the peer gets the visits */
	struct socket_name door;
	struct usage before;
	uint64_t epoch;
};

static struct scene set_scene(void)
{
	struct scene scene = {.pair = pair_up()};

	expect_working(scene.pair);
	scene.door = listener_of(scene.pair.peer);
	scene.before = usage_of(scene.pair.peer);
	scene.epoch = peer_value(scene.pair.self, 0, FI_TIDE_PEER_EPOCH);
	return scene;
}

static void expect_no_trace(const struct scene *scene)
{
	struct node *newcomer = node_spawn(CONFIG());

	expect_released(scene->pair.peer, &scene->before);
	CHECK_TRUE(usage_of(scene->pair.peer).heap < scene->before.heap + MIB);
	expect_undisturbed(scene->pair, scene->epoch);
	link_up(newcomer, scene->pair.peer);
}

static bool was_dropped(int fd)
{
	char discarded[KIB];
	ssize_t size = recv(fd, discarded, sizeof(discarded), MSG_DONTWAIT);

	return !size || (size < 0 && errno != EAGAIN);
}

static void expect_dropped(int fd)
{
	AWAIT(was_dropped(fd));
	CHECK_OK(close(fd));
}

TEST(stray, L9_clients_that_hang_up_leave_no_trace)
{
	const struct linger abruptly = {.l_onoff = 1};
	struct scene scene = set_scene();

	for (unsigned i = 0; i < CLIENTS; i++) {
		int fd = dial(&scene.door);

		if (i % 2)
			CHECK_OK(
				setsockopt(fd, SOL_SOCKET, SO_LINGER, &abruptly, sizeof(abruptly)));
		CHECK_OK(close(fd));
	}
	expect_no_trace(&scene);
}

TEST(stray, L9_silent_clients_are_dropped_and_block_nobody_meanwhile)
{
	struct scene scene = (setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", SHORT_MS), set_scene());
	struct stream stream = {scene.pair.self, scene.pair.peer, .random = 1};
	int fds[CLIENTS];

	for (size_t i = 0; i < CLIENTS; i++) {
		fds[i] = dial(&scene.door);
		if (i % 2)
			CHECK_EQ(send(fds[i], "t", 1, MSG_NOSIGNAL), 1);
	}
	stream_run(&stream, 50);
	stream_finish(&stream);
	for (size_t i = 0; i < CLIENTS; i++)
		expect_dropped(fds[i]);
	expect_no_trace(&scene);
}

/* The connect timeout is far beyond the test's deadline, so it is the nonsense that drops them. */
TEST(stray, L9_clients_that_talk_nonsense_are_dropped_at_once)
{
	struct scene scene = set_scene();
	static char noise[16 * KIB];

	for (unsigned i = 0; i < CLIENTS; i++) {
		int fd = dial(&scene.door);

		payload_fill(noise, sizeof(noise), i);
		if (i < 2) /* every length in it is zero, or absurd */
			memset(noise, i ? 0xff : 0, sizeof(noise));
		else if (i == 2)
			strcpy(noise, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
		CHECK_TRUE(send(fd, noise, sizeof(noise), MSG_NOSIGNAL) > 0);
		expect_dropped(fd);
	}
	expect_no_trace(&scene);
}
