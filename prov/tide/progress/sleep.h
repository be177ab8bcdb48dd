/* Threads that sleep until a completion queue or counter changes, or the worker has input. */
#ifndef TIDE_PROGRESS_SLEEP_H
#define TIDE_PROGRESS_SLEEP_H

#include "progress/progress.h"

/* Each sleeper has a flag of its own, so that none can swallow another's wake-up. */
struct tide_sleeper {
	struct tide_list member;
	int flag_fd;
	bool raised;
};

/* What a CQ or a counter has, so that threads can wait for it. The lock of its engine guards it. */
struct tide_waitable {
	struct tide_list sleepers;
	struct tide_progress *progress;
	int fd;			      /* the FI_WAIT_FD object, or -1 */
	struct tide_sleeper external; /* stands for the application, asleep on `fd` */
	int reactor_fd;		      /* the data reactor that `fd` includes, or -1 */
	uint32_t spin_ns;	      /* how long a wait polls in vain before it sleeps */
	struct tide_list member;      /* of its leader's waitables */
};

int tide_waitable_open(struct tide_waitable *waitable, struct tide_progress *progress,
		       bool with_fd);

/* Opens `fd` unless it is open already. */
int tide_waitable_need_fd(struct tide_waitable *waitable);

void tide_waitable_close(struct tide_waitable *waitable);
void tide_waitable_wake_all(struct tide_waitable *waitable);

/*
 * For when the waitables of `from` get another data reactor, that of `leader`, which may be the
 * same engine. Their sleepers are woken, since those are asleep on the wrong one.
 */
void tide_waitables_move(struct tide_progress *leader, struct tide_progress *from);

TIDE_INLINE void tide_waitable_wake(struct tide_waitable *waitable)
{
	if (tide_unlikely(!tide_list_empty(&waitable->sleepers)))
		tide_waitable_wake_all(waitable);
}

/* fi_trywait: true if `fd` will now turn readable at the next change, false if one just came. */
bool tide_waitable_arm_fd(struct tide_waitable *waitable);

/*
 * Drives progress until `done` says so, asleep and without the lock when there is nothing to do.
 * The lock is held as a caller. Gives 0, -FI_ETIMEDOUT, or -FI_EINTR once a signal's handler has
 * run.
 */
int tide_waitable_wait(struct tide_waitable *waitable, bool (*done)(void *argument), void *argument,
		       int timeout_ms);

/*
 * Gives the core away, so that jobs with more ranks than cores move. While nobody takes it, it is
 * offered less and less often. Call unlocked.
 */
void tide_idle_yield(struct tide_progress *progress);

/* Counts a poll that found nothing; true when it is time for tide_idle_yield. */
static inline bool tide_progress_idles(struct tide_progress *progress)
{
	if (++progress->idle_passes <=
	    atomic_load_explicit(&progress->patience, memory_order_relaxed))
		return false;
	progress->idle_passes = 0;
	return true;
}

void tide_sleepers_free_spare(struct tide_progress *progress);

#endif
