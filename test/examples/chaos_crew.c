#include "chaos_crew.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "chaos_talk.h"

static pid_t foreman;
static int line; /* between the server and the foreman; it carries a struct worker each way */

static void pass(int socket, const struct worker *worker)
{
	if (send(socket, worker, sizeof(*worker), MSG_NOSIGNAL) != sizeof(*worker))
		die("cannot pass an order on: %s", strerror(errno));
}

static bool take(int socket, struct worker *worker)
{
	return recv(socket, worker, sizeof(*worker), 0) == sizeof(*worker);
}

/* Forks a child that dies with its parent, and gives each of the two its end of a new line. */
static pid_t fork_with_line(int *socket)
{
	pid_t parent = getpid();
	int ends[2];
	pid_t child;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends))
		die("socketpair: %s", strerror(errno));
	child = fork();
	if (child < 0)
		die("fork: %s", strerror(errno));
	if (!child && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
		_exit(EXIT_FAILURE);
	*socket = ends[!child];
	close(ends[!!child]);
	return child;
}

static _Noreturn void work(struct worker *self, int to_foreman)
{
	struct node node;
	struct talk talk;

	node_open(&node, ntohs(self->name.sin_port));
	talk_init(&talk, &node, self->seed);
	talk.is_worker = true;
	talk_begin(&talk, &self->server, self->badge, self->life);
	self->name = node.name;
	self->pid = getpid();
	pass(to_foreman, self);
	for (;;) {
		talk_post(&talk);
		talk_collect(&node);
		sched_yield();
	}
}

static void hire(struct worker *worker)
{
	int socket;

	if (!fork_with_line(&socket)) {
		close(line);
		work(worker, socket);
	}
	if (!take(socket, worker))
		die("badge %u: the worker did not start", worker->badge);
	close(socket);
}

static void fire(struct worker *worker)
{
	int status = 0;

	kill(worker->pid, SIGKILL);
	waitpid(worker->pid, &status, 0);
	if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
		die("badge %u: the worker ended by itself, with status %#x", worker->badge, status);
	worker->pid = 0;
}

void crew_open(void)
{
	struct fi_info *providers = NULL;
	struct worker worker;

	/* Loads the providers once, for all the processes to come. */
	MUST(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, NULL, &providers));
	fi_freeinfo(providers);

	foreman = fork_with_line(&line);
	if (foreman)
		return;
	while (take(line, &worker)) {
		if (worker.pid)
			fire(&worker);
		else
			hire(&worker);
		pass(line, &worker);
	}
	_exit(EXIT_SUCCESS);
}

void crew_close(void)
{
	close(line);
	waitpid(foreman, NULL, 0);
}

static void ask_foreman(struct worker *worker)
{
	pass(line, worker);
	if (!take(line, worker))
		die("the foreman has given up");
}

void crew_start(struct worker *worker)
{
	worker->life++;
	worker->seed++;
	ask_foreman(worker);
}

void crew_kill(struct worker *worker)
{
	if (worker->pid)
		ask_foreman(worker);
}
