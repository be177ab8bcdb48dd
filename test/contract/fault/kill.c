/* L7: processes that are killed at any instant, and a server that outlives thousands of clients. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "contract/harness/objects.h"
#include "contract/link/traffic.h"

#define HEAP_SLACK (256 * KIB)

static void flood_for_ever(struct node *node, void *flood)
{
	for (;;) {
		flood_step(node, flood);
		node_drive(node);
	}
}

static void pause_us(size_t microseconds)
{
	nanosleep(&(struct timespec){.tv_nsec = (long) microseconds * 1000}, NULL);
}

TEST(kill, L7_in_the_middle_of_a_send_tears_no_message_and_stops_nobody)
{
	struct node *self = node_open(CONFIG()), *steady = node_spawn(CONFIG());
	struct stream stream = {steady, self, .addr = link_up(self, steady)};
	struct usage before = usage_of(self);
	uint64_t random = 8;

	for (size_t round = 0; round < scaled_count(40); round++) {
		struct node *victim = node_spawn(CONFIG());
		struct flood flood = {.size = random_below(&random, 4 * KIB), .limit = UINT32_MAX};
		fi_addr_t addr = link_up(self, victim);
		struct op *bulk = post_send(self, XFER(.addr = addr, .size = LARGE));
		uint64_t arrived;

		node_start(victim, flood_for_ever, &flood, sizeof(flood));
		AWAIT(peer_value(self, addr, FI_TIDE_PEER_RX_UNEXPECTED) > 0);
		stream_step(&stream);
		drive();
		pause_us(random_below(&random, 200));
		node_kill(victim);

		expect_error(bulk, FI_ECONNRESET);
		op_free(bulk);
		arrived = peer_value(self, addr, FI_TIDE_PEER_RX_UNEXPECTED);
		for (uint64_t number = 0; number < arrived; number++)
			flood_expect(self, addr, flood.size, number);
		CHECK_OK(remove_peer(self, addr));
		stream_run(&stream, 4);
	}
	stream_finish(&stream);
	expect_released(self, &before);
}

static void send_one(struct node *node, void *unused)
{
	(void) unused;
	post_send(node, XFER(.size = SMALL));
}

TEST(kill, L7_in_the_middle_of_a_handshake_leaves_nothing_held)
{
	struct pair pair = pair_up();
	struct usage before = usage_of(pair.self);
	uint64_t random = 9;

	for (size_t round = 0; round < scaled_count(40); round++) {
		struct node *victim = node_spawn(CONFIG());

		insert_peer(victim, pair.self);
		node_start(victim, send_one, NULL, 0);
		pause_us(random_below(&random, 600));
		node_kill(victim);
	}
	expect_working(pair);
	expect_released(pair.self, &before);
}

/* The files with a name that the process holds open. The kernel frees all the others with it. */
static size_t named_files(pid_t pid)
{
	char pattern[64];
	struct stat file;
	size_t count = 0;
	glob_t found;

	snprintf(pattern, sizeof(pattern), "/proc/%d/fd/*", pid);
	CHECK_OK(glob(pattern, 0, NULL, &found));
	for (size_t i = 0; i < found.gl_pathc; i++)
		count += !stat(found.gl_pathv[i], &file) && S_ISREG(file.st_mode) && file.st_nlink;
	globfree(&found);
	return count;
}

static void expect_only_nameless_segments(pid_t pid)
{
	char line[512];
	FILE *maps;

	snprintf(line, sizeof(line), "/proc/%d/maps", pid);
	maps = fopen(line, "re");
	CHECK_TRUE(maps);
	while (fgets(line, sizeof(line), maps))
		if (strstr(line, " rw-s ") && !strstr(line, "/dev/infiniband/"))
			CHECK(strstr(line, "(deleted)") && !strstr(line, "SYSV"), "mapped: %s",
			      line);
	CHECK_OK(fclose(maps));
}

TEST(kill, L7_a_linked_process_holds_nothing_that_could_outlive_it)
{
	struct pair pair = pair_up();
	struct node *unopened = node_spawn(CONFIG(.bare = true));

	expect_working(pair);
	CHECK_EQ(named_files(pair.peer->pid), named_files(unopened->pid));
	expect_only_nameless_segments(pair.peer->pid);
}

/* Forking under a sanitizer is slow, and a leak shows at once there. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define CROWD_SIZE 300
#else
#define CROWD_SIZE 5000
#endif

struct crowd {
	union name server;
	size_t size;
	atomic_size_t admitted;
};

/* Tells the server its address, and then closes or is killed. */
static _Noreturn void visit(const struct crowd *crowd, bool killed)
{
	static struct node client;
	struct iovec iov = {&client.name, sizeof(client.name)};
	struct fi_msg msg = {.msg_iov = &iov, .iov_count = 1};

	objects_open(&client);
	CHECK_EQ(fi_av_insert(client.av, &crowd->server, 1, &msg.addr, 0, NULL), 1);
	CHECK_OK(fi_sendmsg(client.ep, &msg, FI_COMPLETION | FI_MATCH_COMPLETE));
	SPIN_UNTIL((objects_poll(&client), client.stray_count));
	CHECK_OK(client.strays[0].entry.err);
	if (killed)
		raise(SIGKILL);
	objects_close(&client);
	_exit(0);
}

/* Loads libfabric once and forks each client from there, which is what makes thousands quick. */
static void send_crowd(void *argument)
{
	struct crowd *crowd = argument;
	struct fi_info *info;

	setting("FI_PROVIDER", "tide");
	CHECK_OK(fi_getinfo(TEST_VERSION, NULL, NULL, 0, NULL, &info));
	fi_freeinfo(info);
	for (size_t i = 0; i < crowd->size; i++) {
		int status = -1;
		pid_t client;

		SPIN_UNTIL(crowd->admitted > i);
		client = fork();
		if (!client)
			visit(crowd, i % 2);
		CHECK_EQ(waitpid(client, &status, 0), client);
		CHECK_EQ(status, i % 2 ? SIGKILL : 0);
	}
}

static void serve_crowd(struct node *server, struct crowd *crowd, size_t until)
{
	struct xfer any = {.addr = FI_ADDR_UNSPEC, .untagged = true, .size = sizeof(union name)};

	while (crowd->admitted < until) {
		struct op *hello = post_recv(server, any);

		crowd->admitted++;
		CHECK_EQ(expect_done(hello)->source, FI_ADDR_NOTAVAIL);
		if (crowd->admitted % 3) {
			CHECK_EQ(insert_name(server, (union name *) hello->buffer), 0);
			CHECK_OK(remove_peer(server, 0));
		}
		op_free(hello);
		test_feed_watchdog();
	}
}

TEST(crowd, L7_thousands_of_short_lived_clients_leave_nothing_behind)
{
	struct node *server = node_open(CONFIG());
	struct crowd *crowd = shared_alloc(sizeof(*crowd));
	struct usage idle = usage_of(server);
	int status = -1;
	pid_t sender;
	size_t warm;

	crowd->server = server->name;
	crowd->size = scaled_count(CROWD_SIZE);
	sender = process_spawn(send_crowd, crowd);
	serve_crowd(server, crowd, crowd->size / 10);
	expect_released(server, &idle);
	warm = usage_of(server).heap;

	serve_crowd(server, crowd, crowd->size);
	AWAIT(status != -1 || (status = process_wait(sender, WNOHANG)) != -1);
	CHECK_OK(status);
	expect_released(server, &idle);
	CHECK(usage_of(server).heap < warm + HEAP_SLACK, "the heap grew from %zu to %zu bytes",
	      warm, usage_of(server).heap);
}
