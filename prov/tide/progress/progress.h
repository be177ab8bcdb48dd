/*
 * The progress engine of one domain or passive endpoint. Everything that hangs off a worker is
 * guarded by its lock, so any handler may run in the caller's thread or in the service thread.
 */
#ifndef TIDE_PROGRESS_PROGRESS_H
#define TIDE_PROGRESS_PROGRESS_H

#include "progress/lock.h"
#include "progress/reactor.h"
#include "progress/timer.h"
#include "util/clock.h"
#include "util/list.h"
#include "util/settings.h"

/* A transport's source of input. */
struct tide_poller {
	struct tide_list member;
	/* Returns whether anything came. */
	bool (*poll)(struct tide_poller *poller);
	/* Sees to it that further input wakes the data reactor; false if some is there already. */
	bool (*arm)(struct tide_poller *poller);
};

/* Work put off to the end of a pass, where no handler is running and objects may be freed. */
struct tide_task {
	struct tide_list member;
	void (*run)(struct tide_task *task);
};

struct tide_service {
	pthread_t thread;
	bool started;
	bool stopping;
	bool ticking; /* it looks in every few milliseconds, for work that the caller left */
	int wake_fd;
	uint64_t wakes_at;
	struct tide_clock clock; /* of the timers; this thread winds it */
	uint32_t wind_ms;	 /* how often, and so how much of a stop a timeout may miss */
	uint32_t absence_ms;	 /* a caller that is away this long has its input taken in for it */
	struct tide_list member; /* of the process's running services */
};

struct tide_progress {
	struct tide_lock lock;
	struct tide_list pollers;
	struct tide_list tasks;
	atomic_uint passes; /* the service thread reads it without the lock */
	unsigned idle_passes;
	atomic_uint patience; /* for that many; set without the lock */
	unsigned sleepers;    /* threads that rely on the data reactor to wake them */
	bool busy;	      /* a task stopped early, to be fair, and can go on at once */
	bool spare_bulk; /* the service thread is running, and large transfers are not its job */
	bool automatic;	 /* FI_PROGRESS_AUTO */
	unsigned generation;
	void (*at_exit)(
		struct tide_progress *progress); /* may be NULL; runs under the control lock */
	int kick_fd; /* in the data reactor: wakes sleepers when arming did not settle */
	struct tide_watch kick;
	struct tide_list spare_sleepers;
	struct tide_timers timers;
	struct tide_service service;
	struct tide_reactor data;    /* established links: for whoever drives progress */
	struct tide_reactor control; /* listeners, handshakes, hang-ups: for the service thread */
};

int tide_progress_open(struct tide_progress *progress, const struct tide_settings *settings,
		       bool callers_serialised, bool automatic);

/* The caller does not hold the lock. */
void tide_progress_close(struct tide_progress *progress);

/* Whether this is a forked child's copy, which must not be touched. */
bool tide_progress_inherited(const struct tide_progress *progress);

void tide_progress_run_tasks(struct tide_progress *progress);
void tide_progress_set_timer(struct tide_progress *progress, struct tide_timer *timer,
			     uint64_t when);

/* Makes ready for sleeping on the data reactor, doing whatever work that turns up. */
void tide_progress_arm(struct tide_progress *progress);

/* Called before the lock is given up with tasks or sleepers outstanding. */
void tide_progress_hand_over(struct tide_progress *progress);

/* The time by which timers are set. It leaves out any for which the process was stopped. */
static inline uint64_t tide_progress_now(const struct tide_progress *progress)
{
	return tide_clock_read(&progress->service.clock);
}

static inline void tide_task_init(struct tide_task *task, void (*run)(struct tide_task *))
{
	tide_list_init(&task->member);
	task->run = run;
}

static inline void tide_progress_defer(struct tide_progress *progress, struct tide_task *task)
{
	if (!tide_list_linked(&task->member))
		tide_list_append(&progress->tasks, &task->member);
}

static inline unsigned tide_progress_passes(const struct tide_progress *progress)
{
	return atomic_load_explicit(&progress->passes, memory_order_relaxed);
}

static inline bool tide_progress_has_tasks(const struct tide_progress *progress)
{
	return !tide_list_empty(&progress->tasks);
}

/* The output half of a pass: sends what was gathered or queued. */
TIDE_INLINE void tide_progress_flush(struct tide_progress *progress)
{
	atomic_store_explicit(&progress->passes, tide_progress_passes(progress) + 1,
			      memory_order_relaxed);
	if (tide_progress_has_tasks(progress))
		tide_progress_run_tasks(progress);
}

/* One pass over all input and output. Returns whether anything came. */
TIDE_INLINE bool tide_progress_run(struct tide_progress *progress)
{
	bool came = false;

	for (struct tide_list *node = progress->pollers.next; node != &progress->pollers;
	     node = node->next) {
		struct tide_poller *poller = tide_container(node, struct tide_poller, member);

		came |= poller->poll(poller);
	}
	tide_progress_flush(progress);
	return came;
}

TIDE_INLINE void tide_progress_enter(struct tide_progress *progress)
{
	tide_lock_enter(&progress->lock);
}

TIDE_INLINE void tide_progress_leave(struct tide_progress *progress)
{
	if (tide_unlikely(progress->sleepers ||
			  (tide_progress_has_tasks(progress) && !progress->service.ticking)))
		tide_progress_hand_over(progress);
	tide_lock_leave(&progress->lock);
}

/* The same for control calls, which the application need not serialise. */
void tide_progress_control_enter(struct tide_progress *progress);
void tide_progress_control_leave(struct tide_progress *progress);

#endif
