#include "progress/service.h"

#include <poll.h>
#include <signal.h>

#include "util/clock.h"
#include "util/process.h"

/* The tick slows down while the caller does the work itself, and more while nothing moves. */
#define TICK_FIRST_MS 1
#define TICK_CALLER_ACTIVE_MS 8
#define TICK_STALLED_MS 32

/* exit() may be called from a signal handler that interrupted the lock's holder. */
#define EXIT_LOCK_TIMEOUT_MS 500

#define CHECKS_PER_LINGER 8

/* The thread's own view, which it uses without the lock. */
struct rounds {
	struct tide_progress *progress;
	uint64_t next_timer;
	uint64_t next_tick;
	uint64_t tick_ms;
	unsigned passes_seen;
	uint64_t next_check; /* of whether the caller is absent */
	uint64_t check_ms;
	uint64_t absence_ms;
	unsigned passes_checked;
	bool absent;
	bool standing_in; /* automatic progress: it counts as one of the worker's sleepers */
};

/* Guarded by the descriptors' mutex, which a forked child is sure to find unlocked. */
static struct tide_list running = {&running, &running};
static unsigned running_generation;

static void lock_running(void)
{
	tide_fd_begin();
	if (running_generation != tide_process_generation()) {
		running_generation = tide_process_generation();
		tide_list_init(&running);
	}
}

static bool caller_was_here(struct rounds *rounds)
{
	unsigned passes = tide_progress_passes(rounds->progress);
	bool changed = passes != rounds->passes_seen;

	rounds->passes_seen = passes;
	return changed;
}

static void schedule_tick(struct rounds *rounds, uint64_t now, uint64_t slowest)
{
	rounds->next_tick = now + rounds->tick_ms;
	rounds->tick_ms = tide_min(2 * rounds->tick_ms, slowest);
}

/* While input keeps coming for an absent caller, the checks follow each other quickly. */
static bool caller_is_absent(struct rounds *rounds, uint64_t now)
{
	unsigned passes = tide_progress_passes(rounds->progress);
	bool absent = passes == rounds->passes_checked;

	if (now < rounds->next_check)
		return false;
	rounds->passes_checked = passes;
	rounds->check_ms =
		absent ? tide_min(2 * rounds->check_ms, rounds->absence_ms) : rounds->absence_ms;
	rounds->next_check = now + rounds->check_ms;
	return absent;
}

/* The half interval more lets the thread wake a little late without the clock losing time. */
static uint64_t wind_clock(struct tide_service *service)
{
	return tide_clock_wind(&service->clock, service->wind_ms + service->wind_ms / 2);
}

/* With nothing to wait for, the clock may as well stand still. */
static int poll_timeout(struct tide_service *service, uint64_t deadline)
{
	uint64_t now = wind_clock(service);

	if (deadline == TIDE_NEVER)
		return -1;
	return (int) tide_min(deadline - tide_min(deadline, now), service->wind_ms);
}

/* Sleeps until there is a reason to take the lock. Returns whether the caller is away. */
static bool await_work(struct rounds *rounds)
{
	struct tide_progress *progress = rounds->progress;
	struct pollfd fds[] = {
		{.fd = progress->service.wake_fd, .events = POLLIN},
		{.fd = progress->control.fd, .events = POLLIN},
		{.fd = rounds->standing_in ? progress->data.fd : -1, .events = POLLIN},
	};

	for (;;) {
		uint64_t deadline = tide_min(tide_min(rounds->next_timer, rounds->next_tick),
					     rounds->next_check);
		int ready = poll(fds, tide_count(fds), poll_timeout(&progress->service, deadline));
		uint64_t now = wind_clock(&progress->service);

		if (fds[0].revents)
			tide_flag_lower(fds[0].fd);
		if (!ready && now < deadline)
			continue;
		rounds->absent = caller_is_absent(rounds, now);
		if (rounds->absent)
			return true;
		if (rounds->standing_in || now >= rounds->next_tick) {
			if (!caller_was_here(rounds))
				return true;
			schedule_tick(rounds, now, TICK_CALLER_ACTIVE_MS);
		}
		if (ready || rounds->standing_in || now >= rounds->next_timer)
			return false;
	}
}

static void stand_in(struct rounds *rounds, bool standing_in)
{
	if (standing_in != rounds->standing_in)
		rounds->progress->sleepers += standing_in ? 1U : -1U;
	rounds->standing_in = standing_in;
}

/* Every link has a timer, so without one there is no peer to wait for us. */
static void plan_next_check(struct rounds *rounds, uint64_t now)
{
	uint32_t absence_ms = rounds->progress->service.absence_ms;

	if (rounds->next_timer == TIDE_NEVER || rounds->standing_in) {
		rounds->next_check = TIDE_NEVER;
	} else if (rounds->next_check == TIDE_NEVER || absence_ms != rounds->absence_ms) {
		rounds->check_ms = rounds->absence_ms = absence_ms;
		rounds->next_check = now + absence_ms;
		rounds->passes_checked = tide_progress_passes(rounds->progress);
	}
}

static void plan_next_round(struct rounds *rounds, bool caller_away, uint64_t now)
{
	struct tide_progress *progress = rounds->progress;

	if (progress->automatic)
		progress->service.ticking =
			!rounds->standing_in || tide_progress_has_tasks(progress);
	else if (caller_away || !progress->service.ticking)
		progress->service.ticking = tide_progress_has_tasks(progress);

	if (!progress->service.ticking) {
		rounds->next_tick = TIDE_NEVER;
		rounds->tick_ms = TICK_FIRST_MS;
	} else if (caller_away || rounds->next_tick == TIDE_NEVER) {
		schedule_tick(rounds, now, TICK_STALLED_MS);
	}
	rounds->next_timer = tide_timers_next(&progress->timers);
	progress->service.wakes_at = rounds->next_timer;
	plan_next_check(rounds, now);
}

static void progress_for_caller(struct rounds *rounds, uint64_t now)
{
	bool came = tide_reactor_dispatch(&rounds->progress->data);

	if (!tide_progress_run(rounds->progress) && !came)
		return;
	rounds->tick_ms = TICK_FIRST_MS;
	if (rounds->absent) {
		rounds->check_ms = TICK_FIRST_MS;
		rounds->next_check = now + TICK_FIRST_MS;
	}
}

static void do_round(struct rounds *rounds, bool caller_away)
{
	struct tide_progress *progress = rounds->progress;
	unsigned passes = tide_progress_passes(progress);
	uint64_t now = tide_progress_now(progress);

	progress->service.wakes_at = 0; /* awake: new timers need not wake it */
	stand_in(rounds, progress->automatic && caller_away);
	progress->spare_bulk = !progress->automatic && !progress->sleepers;

	tide_reactor_dispatch(&progress->control);
	tide_timers_run(&progress->timers, now);
	if (rounds->absent ||
	    (caller_away && !progress->sleepers && tide_progress_has_tasks(progress)))
		progress_for_caller(rounds, now);
	else if (!progress->sleepers)
		tide_progress_run_tasks(progress);
	if (progress->sleepers)
		tide_progress_arm(progress);

	progress->spare_bulk = false;
	passes = tide_progress_passes(progress) - passes;
	rounds->passes_seen += passes;
	rounds->passes_checked += passes;
	plan_next_round(rounds, caller_away, now);
}

static void *serve(void *argument)
{
	struct tide_progress *progress = argument;
	struct rounds rounds = {progress, .next_tick = TIDE_NEVER, .tick_ms = TICK_FIRST_MS,
				.next_check = TIDE_NEVER};
	bool stopping = false;

	while (!stopping) {
		bool caller_away = await_work(&rounds);

		tide_lock_control_enter(&progress->lock);
		stopping = progress->service.stopping;
		if (stopping)
			stand_in(&rounds, false);
		else
			do_round(&rounds, caller_away);
		tide_lock_control_leave(&progress->lock);
	}
	return NULL;
}

int tide_service_start(struct tide_progress *progress)
{
	struct tide_service *service = &progress->service;
	sigset_t all, saved;
	int ret;

	if (service->started)
		return 0;
	service->wake_fd = tide_flag_open();
	if (service->wake_fd < 0)
		return service->wake_fd;

	/* A fault in the application's buffer is for its handler, and a blocked one would kill. */
	sigfillset(&all);
	sigdelset(&all, SIGSEGV);
	sigdelset(&all, SIGBUS);
	wind_clock(service);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	ret = -pthread_create(&service->thread, NULL, serve, progress);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (ret) {
		tide_fd_close(&service->wake_fd);
		return ret;
	}
	pthread_setname_np(service->thread, "tide");
	service->started = true;

	lock_running();
	tide_list_append(&running, &service->member);
	tide_fd_end();
	return 0;
}

void tide_service_wake(struct tide_progress *progress)
{
	if (progress->service.started)
		tide_flag_raise(progress->service.wake_fd);
	progress->service.wakes_at = 0;
}

void tide_service_serve_linger(struct tide_progress *progress, uint32_t linger_ms)
{
	uint32_t absence_ms =
		(uint32_t) tide_max(linger_ms / CHECKS_PER_LINGER, TICK_CALLER_ACTIVE_MS);

	if (!linger_ms || absence_ms >= progress->service.absence_ms)
		return;
	progress->service.absence_ms = absence_ms;
	tide_service_wake(progress);
}

/* Entered with the lock held as a guest, and gives it up. */
static void end_thread(struct tide_progress *progress)
{
	struct tide_service *service = &progress->service;
	bool started = service->started;

	service->stopping = true;
	tide_service_wake(progress);
	service->started = false;
	tide_lock_control_leave(&progress->lock);
	if (!started)
		return;

	pthread_join(service->thread, NULL);
	tide_fd_close(&service->wake_fd);
	lock_running();
	tide_list_remove(&service->member);
	tide_fd_end();
}

void tide_service_stop(struct tide_progress *progress)
{
	tide_lock_control_enter(&progress->lock);
	end_thread(progress);
}

void tide_service_stop_all(void)
{
	for (;;) {
		struct tide_progress *progress;

		lock_running();
		progress = tide_list_first(&running, struct tide_progress, service.member);
		if (progress)
			tide_list_remove(&progress->service.member);
		tide_fd_end();
		if (!progress)
			return;
		if (tide_lock_control_try(&progress->lock, EXIT_LOCK_TIMEOUT_MS)) {
			if (progress->at_exit)
				progress->at_exit(progress);
			end_thread(progress);
		}
	}
}
