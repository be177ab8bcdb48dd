#include "progress/progress.h"

#include "progress/service.h"
#include "progress/sleep.h"
#include "util/process.h"

/* Arming gives up after this many tries: input keeps coming, so the sleepers are woken instead. */
#define ARM_ATTEMPTS 4

static void kicked(struct tide_watch *watch, uint32_t events)
{
	(void) events;
	tide_flag_lower(watch->fd);
}

static bool arm_pollers(struct tide_progress *progress)
{
	bool quiet = true;

	tide_list_each(struct tide_poller, poller, &progress->pollers, member)
		quiet &= poller->arm(poller);
	return quiet;
}

static bool poll_follower(struct tide_poller *poller)
{
	return tide_progress_poll(tide_container(poller, struct tide_progress, as_poller));
}

/*
 * Adds the follower's reactor to the leader's here, and not in tide_progress_join, so that a join
 * cannot fail. A failure here only puts sleep off.
 */
static bool arm_follower(struct tide_poller *poller)
{
	struct tide_progress *follower = tide_container(poller, struct tide_progress, as_poller);

	return !tide_reactor_watch(&tide_progress_leader(follower)->data, &follower->as_watch,
				   follower->data.fd, EPOLLIN) &&
	       arm_pollers(follower);
}

static void dispatch_follower(struct tide_watch *watch, uint32_t events)
{
	(void) events;
	tide_reactor_dispatch(&tide_container(watch, struct tide_progress, as_watch)->data);
}

void tide_progress_init(struct tide_progress *progress, struct tide_service *service,
			bool callers_serialised, bool automatic)
{
	*progress = (struct tide_progress){
		.automatic = automatic,
		.absence_ms = UINT32_MAX,
		.service = service,
		.clock = &service->clock,
		.kick_fd = -1,
		.kick.ready = kicked,
		.as_poller = {.poll = poll_follower, .arm = arm_follower},
		.as_watch.ready = dispatch_follower,
		.data.fd = -1,
		.control.fd = -1,
	};
	tide_lock_init(&progress->lock, callers_serialised);
	tide_list_init(&progress->pollers);
	tide_list_init(&progress->tasks);
	tide_list_init(&progress->waitables);
	tide_list_init(&progress->spare_sleepers);
	tide_list_init(&progress->followers);
	tide_list_init(&progress->of_leader);
	tide_list_init(&progress->as_poller.member);
}

static int open_descriptors(struct tide_progress *progress)
{
	int ret = tide_reactor_open(&progress->data);

	if (!ret)
		ret = tide_reactor_open(&progress->control);
	if (ret)
		return ret;
	progress->kick_fd = tide_flag_open();
	if (progress->kick_fd < 0)
		return progress->kick_fd;
	return tide_reactor_watch(&progress->data, &progress->kick, progress->kick_fd, EPOLLIN);
}

static void close_descriptors(struct tide_progress *progress)
{
	tide_reactor_forget(&progress->data, &progress->kick);
	tide_fd_close(&progress->kick_fd);
	tide_reactor_close(&progress->control);
	tide_reactor_close(&progress->data);
}

int tide_progress_open(struct tide_progress *leader)
{
	int ret;

	assert(tide_lock_held(&leader->lock) && !tide_progress_is_open(leader));
	ret = open_descriptors(leader);
	if (!ret)
		ret = tide_service_add(leader);
	if (ret)
		close_descriptors(leader);
	else
		tide_waitables_move(leader, leader);
	return ret;
}

static void detach(struct tide_progress *follower, struct tide_progress *leader)
{
	tide_reactor_forget(&leader->data, &follower->as_watch);
	tide_list_remove(&follower->as_poller.member);
	tide_list_remove(&follower->of_leader);
}

static void attach(struct tide_progress *follower, struct tide_progress *leader)
{
	tide_list_append(&leader->pollers, &follower->as_poller.member);
	tide_list_append(&leader->followers, &follower->of_leader);
	follower->sleepers = leader->sleepers;
}

void tide_progress_destroy(struct tide_progress *progress)
{
	assert(tide_list_empty(&progress->waitables) && tide_list_empty(&progress->followers));
	if (tide_progress_is_open(progress)) {
		struct tide_progress *leader;

		tide_service_remove(progress);
		leader = tide_progress_control_enter(progress);
		detach(progress, leader);
		tide_progress_control_leave(leader);
		close_descriptors(progress);
	}
	tide_sleepers_free_spare(progress);
	tide_lock_destroy(&progress->lock);
}

static void take_work(struct tide_progress *leader, struct tide_progress *other)
{
	tide_list_each(struct tide_task, task, &other->tasks, member) {
		tide_list_unlink(&task->member);
		tide_list_append(&leader->tasks, &task->member);
	}
	while (other->timers.first) {
		struct tide_timer *timer = other->timers.first;
		uint64_t when = timer->when;

		tide_timers_set(&other->timers, timer, TIDE_NEVER);
		tide_timers_set(&leader->timers, timer, when);
	}
	leader->absence_ms = (uint32_t) tide_min(leader->absence_ms, other->absence_ms);
}

static void take_followers(struct tide_progress *leader, struct tide_progress *other)
{
	tide_list_each(struct tide_progress, follower, &leader->followers, of_leader)
		follower->sleepers = leader->sleepers;
	tide_list_each(struct tide_progress, follower, &other->followers, of_leader) {
		detach(follower, other);
		attach(follower, leader);
	}
	attach(other, leader);
}

void tide_progress_join(struct tide_progress *leader, struct tide_progress *other)
{
	assert(tide_lock_held(&leader->lock) && tide_lock_held(&other->lock));
	assert(leader->service == other->service);
	assert(tide_progress_is_open(leader) || !tide_progress_is_open(other));
	tide_lock_forbid_bias(&other->lock);
	tide_waitables_move(leader, other);
	if (tide_progress_is_open(other)) {
		leader->sleepers += other->sleepers; /* the service thread, if it stands in */
		take_work(leader, other);
		take_followers(leader, other);
		tide_service_wake(other);
		tide_service_wake(leader);
	}
	atomic_store_explicit(&other->follows, leader, memory_order_release);
	tide_lock_control_leave(&other->lock);
}

void tide_progress_run_tasks(struct tide_progress *leader)
{
	struct tide_list due;

	/* A task that defers itself again waits for the next pass. */
	leader->busy = false;
	tide_list_move(&due, &leader->tasks);
	while (!tide_list_empty(&due)) {
		struct tide_task *task = tide_container(due.next, struct tide_task, member);

		tide_list_remove(&task->member);
		task->run(task);
	}
	tide_list_each(struct tide_progress, follower, &leader->followers, of_leader) {
		leader->busy |= follower->busy;
		follower->busy = false;
	}
}

void tide_progress_set_timer(struct tide_progress *progress, struct tide_timer *timer,
			     uint64_t when)
{
	struct tide_progress *leader = tide_progress_leader(progress);

	tide_timers_set(&leader->timers, timer, when);
	if (when < leader->wakes_at)
		tide_service_wake(leader);
}

/*
 * Adds or removes a sleeper. Open followers keep a copy of the count, which their transports read.
 */
void tide_progress_count_sleeper(struct tide_progress *progress, bool asleep)
{
	struct tide_progress *leader = tide_progress_leader(progress);

	assert(tide_lock_held(&leader->lock) && (asleep || leader->sleepers));
	leader->sleepers += asleep ? 1U : -1U;
	tide_list_each(struct tide_progress, follower, &leader->followers, of_leader)
		follower->sleepers = leader->sleepers;
}

void tide_progress_cover(struct tide_progress *progress, bool covered)
{
	if (covered != progress->covered)
		tide_progress_count_sleeper(progress, covered);
	progress->covered = covered;
}

/* The caller is back. Each of its calls would else have to arm the pollers for its stand-in. */
static void dismiss_stand_in(struct tide_progress *leader)
{
	tide_progress_cover(leader, false);
	tide_leader_count_pass(leader);
	tide_service_wake(leader);
}

void tide_progress_arm(struct tide_progress *progress)
{
	struct tide_progress *leader = tide_progress_leader(progress);

	assert(tide_lock_held(&leader->lock));
	if (!tide_progress_is_open(leader))
		return;
	for (int attempt = 0; attempt < ARM_ATTEMPTS; attempt++) {
		tide_reactor_dispatch(&leader->data);
		tide_leader_run(leader);
		if (!leader->sleepers || (!leader->busy && arm_pollers(leader)))
			return;
	}
	tide_flag_raise(leader->kick_fd);
}

void tide_progress_hand_over(struct tide_progress *leader)
{
	/* The call that is ending may have disarmed the pollers that the sleepers rely on. */
	if (leader->sleepers)
		tide_progress_arm(leader);
	if (tide_progress_has_tasks(leader) && !leader->ticking) {
		leader->ticking = true;
		tide_service_wake(leader);
	}
}

/* A leader may become a follower while a caller waits for its lock. */
static TIDE_NOINLINE struct tide_progress *enter_new_leader(struct tide_progress *progress)
{
	do {
		tide_lock_leave_slowly(&progress->lock);
		progress = tide_progress_leader(progress);
		tide_lock_enter_slowly(&progress->lock);
	} while (tide_progress_leader(progress) != progress);
	return progress;
}

struct tide_progress *tide_progress_enter_slowly(struct tide_progress *progress)
{
	struct tide_progress *leader = tide_progress_leader(progress);

	if (leader != progress && tide_lock_try_biased(&leader->lock))
		return leader;
	tide_lock_enter_slowly(&leader->lock);
	if (tide_unlikely(atomic_load_explicit(&leader->follows, memory_order_acquire)))
		return enter_new_leader(leader);
	return leader;
}

void tide_progress_leave_slowly(struct tide_progress *progress)
{
	struct tide_progress *leader = tide_progress_leader(progress);

	if (tide_unlikely(tide_progress_needs_hand_over(leader))) {
		if (leader->covered)
			dismiss_stand_in(leader);
		tide_progress_hand_over(leader);
	}
	if (leader->lock.by_mutex)
		tide_lock_leave_slowly(&leader->lock);
	else
		tide_lock_leave_biased(&leader->lock);
}

struct tide_progress *tide_progress_control_enter(struct tide_progress *progress)
{
	for (;;) {
		progress = tide_progress_leader(progress);
		tide_lock_control_enter(&progress->lock);
		if (tide_progress_leader(progress) == progress)
			return progress;
		tide_lock_control_leave(&progress->lock);
	}
}

void tide_progress_control_leave(struct tide_progress *progress)
{
	struct tide_progress *leader = tide_progress_leader(progress);

	tide_progress_hand_over(leader);
	tide_lock_control_leave(&leader->lock);
}
