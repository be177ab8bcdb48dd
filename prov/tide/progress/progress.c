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

int tide_worker_open(struct tide_worker *worker, const struct tide_settings *settings,
		     bool callers_serialised, bool automatic)
{
	int ret;

	*worker = (struct tide_worker){
		.automatic = automatic,
		.kick_fd = -1,
		.kick.ready = kicked,
		.control.fd = -1,
		.service = {.wind_ms = wind_interval(settings), .absence_ms = UINT32_MAX},
	};
	tide_clock_init(&worker->service.clock);
	tide_lock_init(&worker->lock, callers_serialised);
	tide_list_init(&worker->pollers);
	tide_list_init(&worker->tasks);
	tide_list_init(&worker->spare_sleepers);

	ret = tide_reactor_open(&worker->data);
	if (!ret)
		ret = tide_reactor_open(&worker->control);
	if (!ret) {
		worker->kick_fd = tide_flag_open();
		ret = worker->kick_fd < 0 ? worker->kick_fd
					  : tide_reactor_watch(&worker->data, &worker->kick,
							       worker->kick_fd, EPOLLIN);
	}
	worker->generation = tide_process_generation();
	if (ret)
		tide_worker_close(worker);
	return ret;
}

void tide_worker_close(struct tide_worker *worker)
{
	tide_service_stop(worker);
	tide_sleepers_free_spare(worker);
	tide_fd_close(&worker->kick_fd);
	tide_reactor_close(&worker->control);
	tide_reactor_close(&worker->data);
	tide_lock_destroy(&worker->lock);
}

bool tide_worker_inherited(const struct tide_worker *worker)
{
	return worker->generation != tide_process_generation();
}

void tide_worker_run_tasks(struct tide_worker *worker)
{
	struct tide_list due;

	/* A task that defers itself again waits for the next pass. */
	worker->busy = false;
	tide_list_move(&due, &worker->tasks);
	while (!tide_list_empty(&due)) {
		struct tide_task *task = tide_container(due.next, struct tide_task, member);

		tide_list_remove(&task->member);
		task->run(task);
	}
}

void tide_worker_set_timer(struct tide_worker *worker, struct tide_timer *timer, uint64_t when)
{
	tide_timers_set(&worker->timers, timer, when);
	if (when < worker->service.wakes_at)
		tide_service_wake(worker);
}

static bool arm_pollers(struct tide_worker *worker)
{
	bool quiet = true;

	tide_list_each(struct tide_poller, poller, &worker->pollers, member)
		quiet &= poller->arm(poller);
	return quiet;
}

void tide_worker_arm(struct tide_worker *worker)
{
	for (int attempt = 0; attempt < ARM_ATTEMPTS; attempt++) {
		tide_reactor_dispatch(&worker->data);
		tide_worker_progress(worker);
		if (!worker->sleepers || (!worker->busy && arm_pollers(worker)))
			return;
	}
	tide_flag_raise(worker->kick_fd);
}

void tide_worker_hand_over(struct tide_worker *worker)
{
	/* This visit may have undone what the sleepers had set up. */
	if (worker->sleepers)
		tide_worker_arm(worker);
	if (tide_worker_has_tasks(worker) && !worker->service.ticking) {
		worker->service.ticking = true;
		tide_service_wake(worker);
	}
}

void tide_worker_control_enter(struct tide_worker *worker)
{
	tide_lock_guest_enter(&worker->lock);
}

void tide_worker_control_leave(struct tide_worker *worker)
{
	tide_worker_hand_over(worker);
	tide_lock_guest_leave(&worker->lock);
}
