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

struct tide_worker {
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
	void (*at_exit)(struct tide_worker *worker); /* may be NULL; runs under the control lock */
	int kick_fd; /* in the data reactor: wakes sleepers when arming did not settle */
	struct tide_watch kick;
	struct tide_list spare_sleepers;
	struct tide_timers timers;
	struct tide_service service;
	struct tide_reactor data;    /* established links: for whoever drives progress */
	struct tide_reactor control; /* listeners, handshakes, hang-ups: for the service thread */
};

int tide_worker_open(struct tide_worker *worker, const struct tide_settings *settings,
		     bool callers_serialised, bool automatic);

/* The caller does not hold the lock. */
void tide_worker_close(struct tide_worker *worker);

/* Whether this is a forked child's copy, which must not be touched. */
bool tide_worker_inherited(const struct tide_worker *worker);

void tide_worker_run_tasks(struct tide_worker *worker);
void tide_worker_set_timer(struct tide_worker *worker, struct tide_timer *timer, uint64_t when);

/* Makes ready for sleeping on the data reactor, doing whatever work that turns up. */
void tide_worker_arm(struct tide_worker *worker);

/* Called before the lock is given up with tasks or sleepers outstanding. */
void tide_worker_hand_over(struct tide_worker *worker);

/* The time by which timers are set. It leaves out any for which the process was stopped. */
static inline uint64_t tide_worker_now(const struct tide_worker *worker)
{
	return tide_clock_read(&worker->service.clock);
}

static inline void tide_task_init(struct tide_task *task, void (*run)(struct tide_task *))
{
	tide_list_init(&task->member);
	task->run = run;
}

static inline void tide_worker_defer(struct tide_worker *worker, struct tide_task *task)
{
	if (!tide_list_linked(&task->member))
		tide_list_append(&worker->tasks, &task->member);
}

static inline unsigned tide_worker_passes(const struct tide_worker *worker)
{
	return atomic_load_explicit(&worker->passes, memory_order_relaxed);
}

static inline bool tide_worker_has_tasks(const struct tide_worker *worker)
{
	return !tide_list_empty(&worker->tasks);
}

/* The output half of a pass: sends what was gathered or queued. */
TIDE_INLINE void tide_worker_flush(struct tide_worker *worker)
{
	atomic_store_explicit(&worker->passes, tide_worker_passes(worker) + 1,
			      memory_order_relaxed);
	if (tide_worker_has_tasks(worker))
		tide_worker_run_tasks(worker);
}

/* One pass over all input and output. Returns whether anything came. */
TIDE_INLINE bool tide_worker_progress(struct tide_worker *worker)
{
	bool came = false;

	for (struct tide_list *node = worker->pollers.next; node != &worker->pollers;
	     node = node->next) {
		struct tide_poller *poller = tide_container(node, struct tide_poller, member);

		came |= poller->poll(poller);
	}
	tide_worker_flush(worker);
	return came;
}

TIDE_INLINE void tide_worker_enter(struct tide_worker *worker)
{
	tide_lock_enter(&worker->lock);
}

TIDE_INLINE void tide_worker_leave(struct tide_worker *worker)
{
	if (tide_unlikely(worker->sleepers ||
			  (tide_worker_has_tasks(worker) && !worker->service.ticking)))
		tide_worker_hand_over(worker);
	tide_lock_leave(&worker->lock);
}

/* The same for control calls, which the application need not serialise. */
void tide_worker_control_enter(struct tide_worker *worker);
void tide_worker_control_leave(struct tide_worker *worker);

#endif
