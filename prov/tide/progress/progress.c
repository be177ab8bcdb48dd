#include "progress/progress.h"

#include "progress/service.h"
#include "progress/sleep.h"
#include "util/process.h"

/* Under a steady stream arming never settles, and nobody should be asleep anyway. */
#define ARM_ATTEMPTS 4

#define WINDS_PER_TIMEOUT 8
#define WIND_MIN_MS 20

static void kicked(struct tide_watch *watch, uint32_t events)
{
	(void) events;
	tide_flag_lower(watch->fd);
}

static uint32_t wind_interval(const struct tide_settings *settings)
{
	uint64_t shortest = settings->connect_timeout_ms;

	if (settings->link_timeout_ms)
		shortest = tide_min(shortest, settings->link_timeout_ms);
	if (settings->linger_ms)
		shortest = tide_min(shortest, settings->linger_ms);
	return (uint32_t) tide_max(shortest / WINDS_PER_TIMEOUT, WIND_MIN_MS);
}

int tide_progress_open(struct tide_progress *progress, const struct tide_settings *settings,
		       bool callers_serialised, bool automatic)
{
	int ret;

	*progress = (struct tide_progress){
		.automatic = automatic,
		.kick_fd = -1,
		.kick.ready = kicked,
		.control.fd = -1,
		.service = {.wind_ms = wind_interval(settings), .absence_ms = UINT32_MAX},
	};
	tide_clock_init(&progress->service.clock);
	tide_lock_init(&progress->lock, callers_serialised);
	tide_list_init(&progress->pollers);
	tide_list_init(&progress->tasks);
	tide_list_init(&progress->spare_sleepers);

	ret = tide_reactor_open(&progress->data);
	if (!ret)
		ret = tide_reactor_open(&progress->control);
	if (!ret) {
		progress->kick_fd = tide_flag_open();
		ret = progress->kick_fd < 0 ? progress->kick_fd
					    : tide_reactor_watch(&progress->data, &progress->kick,
								 progress->kick_fd, EPOLLIN);
	}
	progress->generation = tide_process_generation();
	if (ret)
		tide_progress_close(progress);
	return ret;
}

void tide_progress_close(struct tide_progress *progress)
{
	tide_service_stop(progress);
	tide_sleepers_free_spare(progress);
	tide_fd_close(&progress->kick_fd);
	tide_reactor_close(&progress->control);
	tide_reactor_close(&progress->data);
	tide_lock_destroy(&progress->lock);
}

bool tide_progress_inherited(const struct tide_progress *progress)
{
	return progress->generation != tide_process_generation();
}

void tide_progress_run_tasks(struct tide_progress *progress)
{
	struct tide_list due;

	/* A task that defers itself again waits for the next pass. */
	progress->busy = false;
	tide_list_move(&due, &progress->tasks);
	while (!tide_list_empty(&due)) {
		struct tide_task *task = tide_container(due.next, struct tide_task, member);

		tide_list_remove(&task->member);
		task->run(task);
	}
}

void tide_progress_set_timer(struct tide_progress *progress, struct tide_timer *timer,
			     uint64_t when)
{
	tide_timers_set(&progress->timers, timer, when);
	if (when < progress->service.wakes_at)
		tide_service_wake(progress);
}

static bool arm_pollers(struct tide_progress *progress)
{
	bool quiet = true;

	tide_list_each(struct tide_poller, poller, &progress->pollers, member)
		quiet &= poller->arm(poller);
	return quiet;
}

void tide_progress_arm(struct tide_progress *progress)
{
	for (int attempt = 0; attempt < ARM_ATTEMPTS; attempt++) {
		tide_reactor_dispatch(&progress->data);
		tide_progress_run(progress);
		if (!progress->sleepers || (!progress->busy && arm_pollers(progress)))
			return;
	}
	tide_flag_raise(progress->kick_fd);
}

void tide_progress_hand_over(struct tide_progress *progress)
{
	/* This visit may have undone what the sleepers had set up. */
	if (progress->sleepers)
		tide_progress_arm(progress);
	if (tide_progress_has_tasks(progress) && !progress->service.ticking) {
		progress->service.ticking = true;
		tide_service_wake(progress);
	}
}

void tide_progress_control_enter(struct tide_progress *progress)
{
	tide_lock_control_enter(&progress->lock);
}

void tide_progress_control_leave(struct tide_progress *progress)
{
	tide_progress_hand_over(progress);
	tide_lock_control_leave(&progress->lock);
}
