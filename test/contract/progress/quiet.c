/* What tide does beside a program's calls, counted: barriers, and looks at its descriptors. */
#include <poll.h>
#include <stdio.h>

#include "contract/fault/sweep.h"
#include "contract/harness/fixture.h"

#define PHASE_MS 600
#define POLLS 20000

/* Each of the two nodes sweeps its rings twice a second, and looks again at one that cools. */
#define BARRIERS_PER_SECOND_MAX 16

static void need_rings(void)
{
	if (expected_path() != FI_TIDE_PATH_SHM)
		skip_test("this is about shared memory");
}

static void stay_busy(struct pair pair)
{
	exchange(pair.self, 0, pair.peer, 8);
	exchange(pair.peer, 0, pair.self, 8);
}

static void poll_in_vain(struct pair pair)
{
	(void) pair;
	drive_for(QUIET_MS);
}

static void stay_away(struct pair pair)
{
	(void) pair;
	CHECK_OK(poll(NULL, 0, QUIET_MS));
}

/* Returns the barriers on this process for each second. */
static long barrier_rate(struct pair pair, void (*step)(struct pair pair))
{
	long before = path_counts()->process_barriers;
	uint64_t start = now_ms();

	while (now_ms() - start < PHASE_MS)
		step(pair);
	return (path_counts()->process_barriers - before) * 1000 / (long) (now_ms() - start);
}

TEST(quiet, no_barrier_reaches_the_host_and_few_the_process)
{
	static void (*const steps[])(struct pair) = {stay_busy, poll_in_vain, stay_away};
	struct path_counts *counts = path_counts();
	struct pair pair;

	need_rings();
	pair = pair_here(CONFIG(.threading = FI_THREAD_DOMAIN, .wait = FI_WAIT_FD));
	if (!counts->process_barriers)
		skip_test("this system has no membarrier");
	drive_for(QUIET_MS); /* The link's opening is no steady state. */
	for (size_t i = 0; i < COUNT_OF(steps); i++) {
		long rate = barrier_rate(pair, steps[i]);

		printf("phase %zu: %ld barriers a second\n", i, rate);
		CHECK(rate <= BARRIERS_PER_SECOND_MAX, "%ld barriers a second in phase %zu", rate,
		      i);
	}
	stay_busy(pair);
	AWAIT(!fi_trywait(pair.self->fabric, &(struct fid *){&pair.self->cq->fid}, 1));
	stay_busy(pair);
	CHECK_EQ(counts->other_barriers, 0);
}

TEST(quiet, a_target_that_polls_again_is_rid_of_its_stand_in)
{
	struct path_counts *counts = path_counts();
	struct fi_cq_tagged_entry entry;
	struct pair pair;
	long before;

	need_rings();
	setting("FI_TIDE_PASSIVE_TARGETS", NULL);
	pair = pair_apart(CONFIG());
	region_open(pair.self, SMALL, REMOTE_ACCESS, 1);
	node_hold(pair.self, true);
	expect_done(post_write(pair.peer, XFER(.size = SMALL, .key = 1)));
	before = counts->epoll_waits;
	for (unsigned i = 0; i < POLLS; i++)
		CHECK_EQ(fi_cq_read(pair.self->cq, &entry, 1), -FI_EAGAIN);
	CHECK_TRUE(counts->epoll_waits - before < POLLS / 4);
}
