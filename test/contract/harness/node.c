/* Where nodes run: their processes, the calls to them, and the progress loop. */
#include "contract/harness/node.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "contract/harness/objects.h"

#define STEP_DEADLINE_MS (4 * DEADLINE_MS)
#define CRASH_POLL_MS 100

/* A mailbox for one step at a time. Its fields belong to the peer while `busy` is set. */
struct peer_process {
	atomic_bool busy;
	step_fn *step;
	struct node *node;
	_Alignas(max_align_t) char argument[ARGUMENT_MAX];

	/* The test's own. */
	struct node *nodes;
	struct peer_process *next;
	pid_t pid;
	bool alive, stopped;
};

/* The nodes of this process and the peers of the test, newest first. */
static struct node *local_nodes;
static struct peer_process *peers;

static bool poll_all(void)
{
	bool any = false;

	for (struct node *node = local_nodes; node; node = node->next)
		if (!node->held && objects_poll(node))
			any = true;
	return any;
}

void drive(void)
{
	poll_all();
}

void drive_for(unsigned ms)
{
	struct deadline span = deadline_in(ms);

	do {
		drive();
		check_others();
		relax(span.start_ms);
	} while (now_ms() - span.start_ms < span.limit_ms);
	drive();
}

static void peer_serve(void *argument)
{
	struct peer_process *process = argument;
	uint64_t active_ms = now_ms();

	for (;;) {
		if (process->busy) {
			process->step(process->node, process->argument);
			process->nodes = local_nodes;
			process->busy = false;
			if (!local_nodes)
				return;
			active_ms = now_ms();
		}
		if (poll_all())
			active_ms = now_ms();
		else
			relax(active_ms);
	}
}

void node_start(struct node *node, step_fn *step, const void *argument, size_t size)
{
	struct peer_process *process = node->process;

	CHECK(process && process->alive && !process->stopped, "the peer is not running");
	CHECK_TRUE(!process->busy && size <= ARGUMENT_MAX);
	process->step = step;
	process->node = node;
	if (size)
		memcpy(process->argument, argument, size);
	process->busy = true;
}

bool node_busy(const struct node *node)
{
	return node->process->busy;
}

void node_finish(struct node *node, void *argument, size_t size)
{
	struct deadline deadline = deadline_in(STEP_DEADLINE_MS);
	uint64_t polled_ms = deadline.start_ms;

	while (node_busy(node)) {
		drive();
		deadline_check(HERE, &deadline, "a peer's step");
		if (now_ms() - polled_ms > CRASH_POLL_MS) {
			CHECK(process_wait(node->pid, WNOHANG) == -1, "a peer crashed");
			polled_ms = now_ms();
		}
	}
	if (size)
		memcpy(argument, node->process->argument, size);
}

void node_call(struct node *node, step_fn *step, void *argument, size_t size)
{
	if (node->pid == getpid()) {
		step(node, argument);
		return;
	}
	node_start(node, step, argument, size);
	node_finish(node, argument, size);
}

static void drive_step(struct node *node, void *unused)
{
	(void) unused;
	objects_poll(node);
}

void node_drive(struct node *node)
{
	node_call(node, drive_step, NULL, 0);
}

static void hold_step(struct node *node, void *held)
{
	node->held = *(bool *) held;
}

void node_hold(struct node *node, bool held)
{
	node_call(node, hold_step, &held, sizeof(held));
}

/* The variables that libfabric reads, each ending in a zero, with one more after the last. */
static void pack_settings(char *packed)
{
	size_t used = 0;

	for (char **entry = environ; *entry; entry++) {
		size_t size = strlen(*entry) + 1;

		if (strncmp(*entry, "FI_", 3) != 0)
			continue;
		CHECK_TRUE(used + size < ARGUMENT_MAX);
		memcpy(packed + used, *entry, size);
		used += size;
	}
	packed[used] = '\0';
}

static void apply_settings(char *packed, bool set)
{
	while (*packed) {
		char *value = strchr(packed, '=');

		*value++ = '\0';
		setting(packed, set ? value : NULL);
		packed = value + strlen(value) + 1;
	}
}

static void open_step(struct node *node, void *settings)
{
	char inherited[ARGUMENT_MAX];

	if (!process_is_test() && !local_nodes) {
		pack_settings(inherited);
		apply_settings(inherited, false);
		apply_settings(settings, true);
	}
	objects_open(node);
	node->open = true;
	node->next = local_nodes;
	local_nodes = node;
}

static void close_step(struct node *node, void *unused)
{
	struct node **link = &local_nodes;

	(void) unused;
	while (*link && *link != node)
		link = &(*link)->next;
	CHECK(*link, "the node is not open");
	*link = node->next;
	objects_close(node);
	node->open = false;
}

static struct peer_process *peer_launch(void)
{
	struct peer_process *process = shared_alloc(sizeof(*process));

	process->pid = process_spawn(peer_serve, process);
	process->alive = true;
	process->next = peers;
	peers = process;
	return process;
}

static struct node *open_in(struct node *node, struct config config, bool spawn)
{
	char settings[ARGUMENT_MAX] = "";

	*node = (struct node){.config = config};
	if (config.beside)
		node->process = config.beside->process;
	else if (spawn)
		node->process = peer_launch();
	node->pid = node->process ? node->process->pid : getpid();
	pack_settings(settings);
	node_call(node, open_step, settings, sizeof(settings));
	return node;
}

struct node *node_open(struct config config)
{
	return open_in(shared_alloc(sizeof(struct node)), config, false);
}

struct node *node_spawn(struct config config)
{
	return open_in(shared_alloc(sizeof(struct node)), config, true);
}

void node_reap(struct node *node)
{
	int status = -1;

	AWAIT((status = status == -1 ? process_wait(node->pid, WNOHANG) : status) != -1);
	node->process->alive = false;
	CHECK(!status, "a peer ended with the status %#x", status);
}

void node_close(struct node *node)
{
	struct peer_process *process = node->process;

	if (!process || node->pid == getpid() || process->nodes != node || node->next) {
		node_call(node, close_step, NULL, 0);
		return;
	}
	node_start(node, close_step, NULL, 0);
	node_reap(node);
}

void close_endpoint(struct node *node, void *unused)
{
	(void) unused;
	CLOSE(node->ep);
	node->rx = node->srx;
}

static void exit_step(struct node *node, void *unused)
{
	(void) node, (void) unused;
	process_exit();
}

void node_exit(struct node *node)
{
	node_start(node, exit_step, NULL, 0);
}

static int signal_peer(struct node *node, int signal, int options)
{
	CHECK(node->process && node->process->alive, "the node is not a live peer");
	CHECK_OK(kill(node->pid, signal));
	return process_wait(node->pid, options);
}

void node_stop(struct node *node)
{
	int status = signal_peer(node, SIGSTOP, WUNTRACED);

	CHECK(WIFSTOPPED(status), "a peer had ended with the status %#x", status);
	node->process->stopped = true;
}

void node_continue(struct node *node)
{
	CHECK_TRUE(node->process && node->process->stopped);
	CHECK_OK(kill(node->pid, SIGCONT));
	node->process->stopped = false;
}

void node_kill(struct node *node)
{
	int status = signal_peer(node, SIGKILL, 0);

	CHECK(status == SIGKILL, "a peer had ended with the status %#x", status);
	node->process->alive = false;
}

void node_restart(struct node *node)
{
	struct config config = node->config;

	config.port = ntohs(node->name.in.sin_port);
	if (node->process && node->process->alive)
		node_kill(node);
	else if (!node->process && node->open)
		node_close(node);
	open_in(node, config, node->process != NULL);
}

void nodes_close_all(void)
{
	struct peer_process *process;

	for (process = peers; process; process = process->next)
		if (process->alive && process->stopped)
			node_continue(process->nodes);
	while (local_nodes)
		node_close(local_nodes);
	for (process = peers; process; process = process->next)
		while (process->alive)
			node_close(process->nodes);
}
