/*
 * The progress *engine* of one worker or passive endpoint. Its lock guards everything that hangs
 * off it, so any handler may run in the caller's thread or in the service thread.
 *
 * An engine is *dormant* until it is opened. It is then little more than a lock, with no
 * descriptors, which is all that an idle CQ or counter needs.
 *
 * Engines can be joined into a *group*, for good. One is its *leader*, and the others *follow* it:
 * they use its lock, tasks and timers, and its passes poll them. Only their pollers and reactors
 * stay their own, so no transport has to move. The functions here take any engine of a group,
 * unless their parameter is named `leader`.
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

struct tide_service;

/*
 * When the service thread next serves one open engine: see rounds.h. It uses this without the
 * engine's lock.
 */
struct tide_rounds {
	struct tide_list member; /* of the service's engines, under the service's mutex */
	atomic_bool woken;
	struct tide_watch control;
	struct tide_watch data; /* watched only while `standing_in` */
	uint64_t next_timer;
	uint64_t next_tick;
	uint64_t tick_ms;
	unsigned passes_seen;
	uint64_t next_check; /* when to check whether the application is absent */
	uint64_t check_ms;
	uint64_t absence_ms;
	unsigned passes_checked;
	bool absent;
	bool standing_in;     /* the thread moves data for an application that is away */
	uint64_t eager_until; /* it has lately served RMA, and so is quick to stand in again */
};

/* The leader's lock guards all of this, but for `rounds`, the atomics and what never changes. */
struct tide_progress {
	struct tide_lock lock;
	_Atomic(struct tide_progress *) follows; /* NULL in a leader; set once, under both locks */
	struct tide_list pollers;
	struct tide_list tasks;
	atomic_uint passes; /* the service thread reads it without the lock */
	unsigned idle_passes;
	atomic_uint patience; /* idle passes between yields; set without the lock */
	unsigned sleepers;    /* the group's threads that rely on the data reactor to wake them */
	bool busy;	      /* a task stopped early, to be fair, and can go on at once */
	bool skip_bulk; /* the service thread is running, and leaves bulk data to the caller */
	bool automatic; /* FI_PROGRESS_AUTO */
	bool ticking;	/* the service thread polls every few ms, to run tasks left over */
	bool covered;  /* it is standing in, as one of the sleepers, and no caller has come since */
	bool accessed; /* a peer has used a region since the service thread cleared this */
	/* After this long without a pass, the service thread reads input for the application. */
	uint32_t absence_ms;
	uint64_t wakes_at; /* when the service thread next runs the timers */
	struct tide_service *service;
	const struct tide_clock *clock; /* the service's */
	/* Called under the lock at exit, again and again until it returns true. It may be NULL. */
	bool (*at_exit)(struct tide_progress *progress);
	int kick_fd; /* in the data reactor: wakes sleepers if input keeps preventing sleep */
	struct tide_watch kick;
	struct tide_list waitables; /* the group's */
	struct tide_list spare_sleepers;
	struct tide_list followers; /* the open ones, and also those of former leaders */
	struct tide_list of_leader;
	struct tide_poller as_poller; /* a follower's place among its leader's pollers */
	struct tide_watch as_watch;   /* its data reactor's place in its leader's */
	struct tide_timers timers;
	struct tide_rounds rounds;
	struct tide_reactor data;    /* established links: for whoever drives progress */
	struct tide_reactor control; /* listeners, handshakes, hang-ups: for the service thread */
};

/* Makes a dormant engine. One whose callers are serialised cannot be joined with another. */
void tide_progress_init(struct tide_progress *progress, struct tide_service *service,
			bool callers_serialised, bool automatic);

/*
 * Opens a dormant leader's descriptors and registers it with the service thread. The lock is held.
 */
int tide_progress_open(struct tide_progress *leader);

/* Called without the lock. The engine must have no follower, poller, task or timer left. */
void tide_progress_destroy(struct tide_progress *progress);

/*
 * Makes the group of `other` follow `leader`, which is open unless both are dormant, and which must
 * outlive `other`. Entered with both control locks, and gives up that of `other`.
 */
void tide_progress_join(struct tide_progress *leader, struct tide_progress *other);

/* The leader of the engine's group. It cannot change while the lock is held. */
TIDE_INLINE struct tide_progress *tide_progress_leader(struct tide_progress *progress)
{
	struct tide_progress *next;

	while (tide_unlikely(next = atomic_load_explicit(&progress->follows, memory_order_acquire)))
		progress = next;
	return progress;
}

/* For assertions only. */
static inline bool tide_progress_held(struct tide_progress *progress)
{
	return tide_lock_held(&tide_progress_leader(progress)->lock);
}

static inline bool tide_progress_is_open(const struct tide_progress *progress)
{
	return progress->data.fd >= 0;
}

void tide_progress_run_tasks(struct tide_progress *leader);
void tide_progress_set_timer(struct tide_progress *progress, struct tide_timer *timer,
			     uint64_t when);
void tide_progress_count_sleeper(struct tide_progress *progress, bool asleep);
void tide_progress_cover(struct tide_progress *progress, bool covered);

/* Prepares the group for a thread to sleep on its data reactor, and does any work that turns up. */
void tide_progress_arm(struct tide_progress *progress);

/* Before an unlock: rearms the pollers for any sleepers, and leaves tasks to the service thread. */
void tide_progress_hand_over(struct tide_progress *leader);

/* The timers' time in milliseconds. It does not advance while the process is stopped. */
static inline uint64_t tide_progress_now(const struct tide_progress *progress)
{
	return tide_clock_read(progress->clock);
}

static inline void tide_task_init(struct tide_task *task, void (*run)(struct tide_task *))
{
	tide_list_init(&task->member);
	task->run = run;
}

static inline void tide_progress_defer(struct tide_progress *progress, struct tide_task *task)
{
	if (!tide_list_linked(&task->member))
		tide_list_append(&tide_progress_leader(progress)->tasks, &task->member);
}

static inline unsigned tide_progress_passes(struct tide_progress *progress)
{
	return atomic_load_explicit(&tide_progress_leader(progress)->passes, memory_order_relaxed);
}

static inline bool tide_progress_has_tasks(const struct tide_progress *leader)
{
	return !tide_list_empty(&leader->tasks);
}

/* Polls one engine's transports. Returns whether anything came. */
TIDE_INLINE bool tide_progress_poll(struct tide_progress *progress)
{
	bool came = false;

	for (struct tide_list *node = progress->pollers.next; node != &progress->pollers;
	     node = node->next) {
		struct tide_poller *poller = tide_container(node, struct tide_poller, member);

		came |= poller->poll(poller);
	}
	return came;
}

TIDE_INLINE void tide_leader_count_pass(struct tide_progress *leader)
{
	atomic_store_explicit(&leader->passes,
			      atomic_load_explicit(&leader->passes, memory_order_relaxed) + 1,
			      memory_order_relaxed);
}

TIDE_INLINE void tide_leader_flush(struct tide_progress *leader)
{
	tide_leader_count_pass(leader);
	if (tide_progress_has_tasks(leader))
		tide_progress_run_tasks(leader);
}

TIDE_INLINE bool tide_leader_run(struct tide_progress *leader)
{
	bool came = tide_progress_poll(leader);

	tide_leader_flush(leader);
	return came;
}

/* The output half of a pass: sends what was gathered or queued. */
static inline void tide_progress_flush(struct tide_progress *progress)
{
	tide_leader_flush(tide_progress_leader(progress));
}

/* One pass over all the group's input and output. Returns whether anything came. */
static inline bool tide_progress_run(struct tide_progress *progress)
{
	return tide_leader_run(tide_progress_leader(progress));
}

struct tide_progress *tide_progress_enter_slowly(struct tide_progress *progress);
void tide_progress_leave_slowly(struct tide_progress *progress);

/* Takes the lock for a data-path call, and returns the leader. */
TIDE_INLINE struct tide_progress *tide_progress_enter(struct tide_progress *progress)
{
	return tide_lock_try_biased(&progress->lock) ? progress
						     : tide_progress_enter_slowly(progress);
}

TIDE_INLINE bool tide_progress_needs_hand_over(const struct tide_progress *leader)
{
	return leader->sleepers || (tide_progress_has_tasks(leader) && !leader->ticking);
}

TIDE_INLINE void tide_progress_leave(struct tide_progress *progress)
{
	/* An engine with a biased lock is its own leader. */
	if (tide_unlikely(progress->lock.by_mutex || tide_progress_needs_hand_over(progress)))
		tide_progress_leave_slowly(progress);
	else
		tide_lock_leave_biased(&progress->lock);
}

/* Take and release the lock for a control call, which the application need not serialise. */
struct tide_progress *tide_progress_control_enter(struct tide_progress *progress);
void tide_progress_control_leave(struct tide_progress *progress);

#endif
