/* A blocking call returns once a signal's handler has run. */
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "contract/harness/fixture.h"

#define LONG_MS ((int) scaled_time(DEADLINE_MS / 3))
#define SIGNAL_EVERY_NS 20000000

static void handle(int number)
{
	(void) number;
}

/* The signal repeats, since one that comes before the call has begun cannot end it. */
struct pester {
	pthread_t target, thread;
	atomic_bool done;
};

static void *pester(void *argument)
{
	struct pester *state = argument;

	while (!state->done) {
		pthread_kill(state->target, SIGUSR2);
		nanosleep(&(struct timespec){.tv_nsec = SIGNAL_EVERY_NS}, NULL);
	}
	return NULL;
}

#define INTERRUPTED(call, result)                                                                  \
	do {                                                                                       \
		uint64_t start_ = now_ms();                                                        \
                                                                                                   \
		CHECK_EQ(call, result);                                                            \
		CHECK(now_ms() - start_ < (uint64_t) LONG_MS, "%s slept on", #call);               \
	} while (0)

static void expect_interruptions(struct node *self)
{
	struct sigaction action = {.sa_handler = handle, .sa_flags = SA_RESTART};
	struct pester state = {.target = pthread_self()};
	struct fi_cq_tagged_entry entry;
	sigset_t mask;
	uint32_t type;

	node_hold(self, true);
	CHECK_OK(sigaction(SIGUSR2, &action, NULL));
	CHECK_OK(pthread_create(&state.thread, NULL, pester, &state));
	INTERRUPTED(fi_cq_sread(self->cq, &entry, 1, NULL, LONG_MS), -FI_EAGAIN);
	INTERRUPTED(fi_eq_sread(self->eq, &type, &entry, sizeof(entry), LONG_MS, 0), -FI_EAGAIN);
	INTERRUPTED(fi_cntr_wait(self->rx_counter, UINT64_MAX, LONG_MS), -FI_EINTR);
	state.done = true;
	CHECK_OK(pthread_join(state.thread, NULL));
	CHECK_OK(pthread_sigmask(SIG_BLOCK, NULL, &mask));
	CHECK_EQ(sigismember(&mask, SIGUSR2), 0);
	node_hold(self, false);
}

TEST(waiting_for_signals, an_idle_wait_ends)
{
	struct pair pair = pair_apart(CONFIG(.wait = FI_WAIT_UNSPEC, .counters = true));

	expect_interruptions(pair.self);
	expect_working(pair);
}

static void write_until_told(struct node *node, void *argument)
{
	const atomic_bool *stop = *(atomic_bool **) argument;

	while (!*stop) {
		struct op *write = post_write(node, XFER(.size = 8 * MIB, .key = 1));

		expect_done(write);
		op_free(write);
	}
}

TEST(waiting_for_signals, a_wait_that_is_busy_serving_writes_ends)
{
	struct pair pair = pair_apart(CONFIG(.wait = FI_WAIT_FD, .counters = true));
	atomic_bool *stop = shared_alloc(sizeof(*stop));

	region_open(pair.self, 8 * MIB, REMOTE_ACCESS, 1);
	node_start(pair.peer, write_until_told, &stop, sizeof(stop));
	expect_interruptions(pair.self);
	*stop = true;
	AWAIT(!node_busy(pair.peer));
	node_finish(pair.peer, NULL, 0);
}
