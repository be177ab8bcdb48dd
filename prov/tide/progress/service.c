#include "progress/service.h"

#include <poll.h>
#include <signal.h>

#include "progress/rounds.h"
#include "util/process.h"

/* exit() may be called from a signal handler that interrupted the lock's holder. */
#define EXIT_LOCK_TIMEOUT_MS 500

#define CHECKS_PER_LINGER 8
#define WINDS_PER_TIMEOUT 8
#define WIND_MIN_MS 20

/*
 * The process's running services. The descriptors' mutex guards the list, since a forked child is
 * sure to find that unlocked.
 */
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

static uint32_t wind_interval(const struct tide_settings *settings)
{
	uint64_t shortest = settings->connect_timeout_ms;

	if (settings->link_timeout_ms)
		shortest = tide_min(shortest, settings->link_timeout_ms);
	if (settings->linger_ms)
		shortest = tide_min(shortest, settings->linger_ms);
	return (uint32_t) tide_max(shortest / WINDS_PER_TIMEOUT, WIND_MIN_MS);
}

void tide_service_init(struct tide_service *service, const struct tide_settings *settings)
{
	*service = (struct tide_service){
		.wind_ms = wind_interval(settings),
		.generation = tide_process_generation(),
		.wake_fd = -1,
		.reactor.fd = -1,
	};
	tide_clock_init(&service->clock);
	tide_list_init(&service->engines);
	pthread_mutex_init(&service->mutex, NULL);
	pthread_cond_init(&service->visit_over, NULL);
}

bool tide_service_inherited(const struct tide_service *service)
{
	return service->generation != tide_process_generation();
}

/*
 * Winds the clock for one and a half intervals, so that it loses no time if the thread wakes late.
 */
static uint64_t wind_clock(struct tide_service *service)
{
	return tide_clock_wind(&service->clock, service->wind_ms + service->wind_ms / 2);
}

/* The thread's timeout for poll. With no deadline, it need not wake to wind the clock. */
static int poll_timeout(struct tide_service *service, uint64_t deadline)
{
	uint64_t now = wind_clock(service);

	if (deadline == TIDE_NEVER)
		return -1;
	return (int) tide_min(deadline - tide_min(deadline, now), service->wind_ms);
}

static void control_is_ready(struct tide_watch *watch, uint32_t events)
{
	(void) events;
	atomic_store(&tide_container(watch, struct tide_rounds, control)->woken, true);
}

static void data_is_ready(struct tide_watch *watch, uint32_t events)
{
	(void) events;
	atomic_store(&tide_container(watch, struct tide_rounds, data)->woken, true);
}

/*
 * Starts or stops watching the data reactor for an absent caller. If that fails, the thread ticks
 * instead.
 */
static void stand_in(struct tide_progress *progress, bool standing_in)
{
	struct tide_service *service = progress->service;

	if (standing_in != progress->rounds.standing_in) {
		pthread_mutex_lock(&service->mutex);
		if (standing_in)
			standing_in = !tide_reactor_watch(&service->reactor, &progress->rounds.data,
							  progress->data.fd, EPOLLIN);
		else
			tide_reactor_forget(&service->reactor, &progress->rounds.data);
		pthread_mutex_unlock(&service->mutex);
		progress->rounds.standing_in = standing_in;
	}
	tide_progress_cover(progress, standing_in);
}

/* Runs one round. A group is served by its leader's schedule; a follower only wakes the thread. */
static void visit(struct tide_progress *progress, enum tide_round round)
{
	struct tide_progress *leader = tide_progress_control_enter(progress);

	if (progress != leader) {
		stand_in(progress, false);
		tide_rounds_clear(&progress->rounds);
		round = TIDE_ROUND_BESIDE_CALLER;
	}
	stand_in(leader, round == TIDE_ROUND_CALLER_AWAY && tide_rounds_need_stand_in(leader));
	tide_rounds_run(leader, round);
	tide_lock_control_leave(&leader->lock);
}

/* Between these the mutex is released, and yet the engine stays on the list. */
static void begin_visit(struct tide_service *service, struct tide_progress *progress)
{
	service->visited = progress;
	pthread_mutex_unlock(&service->mutex);
}

static void end_visit(struct tide_service *service)
{
	pthread_mutex_lock(&service->mutex);
	service->visited = NULL;
	pthread_cond_broadcast(&service->visit_over);
}

void tide_service_inspect(struct tide_service *service,
			  void (*look)(struct tide_progress *progress, void *argument),
			  void *argument)
{
	pthread_mutex_lock(&service->mutex);
	for (struct tide_list *node = service->engines.next; node != &service->engines;
	     node = node->next) {
		struct tide_progress *progress =
			tide_container(node, struct tide_progress, rounds.member);
		struct tide_progress *leader;

		begin_visit(service, progress);
		leader = tide_progress_control_enter(progress);
		look(progress, argument);
		tide_lock_control_leave(&leader->lock);
		end_visit(service);
	}
	pthread_mutex_unlock(&service->mutex);
}

/* Runs each round that is due. Called with the mutex, which it releases for each round. */
static void visit_those_due(struct tide_service *service)
{
	for (struct tide_list *node = service->engines.next; node != &service->engines;
	     node = node->next) {
		struct tide_progress *progress =
			tide_container(node, struct tide_progress, rounds.member);
		enum tide_round round = tide_rounds_due(progress, wind_clock(service));

		if (round == TIDE_ROUND_NONE)
			continue;
		begin_visit(service, progress);
		visit(progress, round);
		end_visit(service);
	}
}

/* Sleeps until a round may be due. Called with the mutex, which it releases meanwhile. */
static void await_work(struct tide_service *service)
{
	struct pollfd fds[] = {{.fd = service->wake_fd, .events = POLLIN},
			       {.fd = service->reactor.fd, .events = POLLIN},
			       {.fd = service->job ? service->job->fd : -1, .events = POLLIN}};
	uint64_t deadline = TIDE_NEVER;

	tide_list_each(struct tide_rounds, rounds, &service->engines, member)
		deadline = tide_min(deadline, tide_rounds_deadline(rounds));
	pthread_mutex_unlock(&service->mutex);
	poll(fds, tide_count(fds), poll_timeout(service, deadline));
	if (fds[0].revents)
		tide_flag_lower(service->wake_fd);
	if (fds[2].revents && service->job)
		service->job->run(service->job, service);
	pthread_mutex_lock(&service->mutex);
	if (fds[1].revents)
		tide_reactor_dispatch(&service->reactor);
}

static void *serve(void *argument)
{
	struct tide_service *service = argument;

	pthread_mutex_lock(&service->mutex);
	while (!atomic_load(&service->stopping)) {
		visit_those_due(service);
		await_work(service);
	}
	pthread_mutex_unlock(&service->mutex);
	return NULL;
}

static int open_descriptors(struct tide_service *service)
{
	if (service->wake_fd < 0)
		service->wake_fd = tide_flag_open();
	if (service->wake_fd < 0)
		return service->wake_fd;
	return service->reactor.fd < 0 ? tide_reactor_open(&service->reactor) : 0;
}

int tide_service_add(struct tide_progress *progress)
{
	struct tide_service *service = progress->service;
	struct tide_rounds *rounds = &progress->rounds;
	int ret;

	rounds->control.ready = control_is_ready;
	rounds->data.ready = data_is_ready;
	tide_rounds_clear(rounds);
	pthread_mutex_lock(&service->mutex);
	ret = open_descriptors(service);
	if (!ret)
		ret = tide_reactor_watch(&service->reactor, &rounds->control, progress->control.fd,
					 EPOLLIN);
	if (!ret)
		tide_list_append(&service->engines, &rounds->member);
	pthread_mutex_unlock(&service->mutex);
	if (!ret)
		tide_service_wake(progress);
	return ret;
}

void tide_service_remove(struct tide_progress *progress)
{
	struct tide_service *service = progress->service;

	pthread_mutex_lock(&service->mutex);
	while (service->visited == progress || service->exiting)
		pthread_cond_wait(&service->visit_over, &service->mutex);
	tide_list_unlink(&progress->rounds.member);
	tide_reactor_forget(&service->reactor, &progress->rounds.control);
	pthread_mutex_unlock(&service->mutex);

	tide_progress_control_enter(progress);
	stand_in(progress, false);
	tide_progress_control_leave(progress);
}

static int start_thread(struct tide_service *service)
{
	sigset_t all, saved;
	int ret;

	/*
	 * These two signals stay unblocked: a fault in the application's buffer must reach its
	 * handler, and a blocked fault kills the process.
	 */
	sigfillset(&all);
	sigdelset(&all, SIGSEGV);
	sigdelset(&all, SIGBUS);
	wind_clock(service);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	ret = -pthread_create(&service->thread, NULL, serve, service);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (ret)
		return ret;
	pthread_setname_np(service->thread, "tide");
	service->started = true;
	if (service->job)
		service->job->open(service->job);

	lock_running();
	tide_list_append(&running, &service->member);
	tide_fd_end();
	return 0;
}

int tide_service_start(struct tide_progress *progress)
{
	struct tide_service *service = progress->service;
	int ret;

	assert(tide_progress_held(progress) && tide_progress_is_open(progress));
	pthread_mutex_lock(&service->mutex);
	ret = service->started ? 0 : start_thread(service);
	pthread_mutex_unlock(&service->mutex);
	return ret;
}

void tide_service_wake(struct tide_progress *progress)
{
	assert(tide_progress_is_open(progress));
	progress->wakes_at = 0;
	atomic_store(&progress->rounds.woken, true);
	tide_flag_raise(progress->service->wake_fd);
}

void tide_service_serve_linger(struct tide_progress *progress, uint32_t linger_ms)
{
	struct tide_progress *leader = tide_progress_leader(progress);
	uint32_t absence_ms =
		(uint32_t) tide_max(linger_ms / CHECKS_PER_LINGER, TIDE_TICK_CALLER_ACTIVE_MS);

	if (!linger_ms || absence_ms >= leader->absence_ms)
		return;
	leader->absence_ms = absence_ms;
	tide_service_wake(leader);
}

/* Has every engine's next round planned anew. */
static void wake_all(struct tide_service *service)
{
	pthread_mutex_lock(&service->mutex);
	tide_list_each(struct tide_rounds, rounds, &service->engines, member)
		atomic_store(&rounds->woken, true);
	pthread_mutex_unlock(&service->mutex);
	tide_flag_raise(service->wake_fd);
}

void tide_service_become_target(struct tide_service *service)
{
	bool has_engines;

	if (atomic_load(&service->is_target))
		return;
	pthread_mutex_lock(&service->mutex);
	atomic_store(&service->is_target, true);
	has_engines = !tide_list_empty(&service->engines);
	pthread_mutex_unlock(&service->mutex);
	if (has_engines)
		wake_all(service);
}

void tide_service_begin_linger(struct tide_service *service)
{
	atomic_fetch_add(&service->lingerers, 1);
	wake_all(service);
}

void tide_service_end_linger(struct tide_service *service)
{
	atomic_fetch_sub(&service->lingerers, 1);
	wake_all(service);
}

static void end_thread(struct tide_service *service)
{
	bool started;

	pthread_mutex_lock(&service->mutex);
	started = service->started;
	service->started = false;
	pthread_mutex_unlock(&service->mutex);
	if (!started)
		return;
	atomic_store(&service->stopping, true);
	tide_flag_raise(service->wake_fd);
	pthread_join(service->thread, NULL);
	lock_running();
	tide_list_remove(&service->member);
	tide_fd_end();
}

void tide_service_destroy(struct tide_service *service)
{
	assert(tide_list_empty(&service->engines));
	end_thread(service);
	tide_reactor_close(&service->reactor);
	tide_fd_close(&service->wake_fd);
	pthread_cond_destroy(&service->visit_over);
	pthread_mutex_destroy(&service->mutex);
}

/* The first engine if `progress` is NULL, and NULL after the last. */
static struct tide_progress *engine_after(struct tide_service *service,
					  struct tide_progress *progress)
{
	struct tide_list *engines = &service->engines;

	pthread_mutex_lock(&service->mutex);
	progress = progress
			   ? tide_list_after(engines, progress, struct tide_progress, rounds.member)
			   : tide_list_first(engines, struct tide_progress, rounds.member);
	pthread_mutex_unlock(&service->mutex);
	return progress;
}

/*
 * Whether every engine's lock can be taken. One that is never released would block the thread, and
 * so stop the clock that ends each linger.
 */
static bool locks_can_be_had(struct tide_service *service)
{
	for (struct tide_progress *progress = NULL; (progress = engine_after(service, progress));) {
		struct tide_lock *lock = &tide_progress_leader(progress)->lock;

		if (!tide_lock_control_try(lock, EXIT_LOCK_TIMEOUT_MS))
			return false;
		tide_lock_control_leave(lock);
	}
	return true;
}

/* Takes each engine's close one step further. Returns whether they are all through. */
static bool step_closes(struct tide_service *service)
{
	bool through = true;

	for (struct tide_progress *progress = NULL; (progress = engine_after(service, progress));) {
		tide_progress_control_enter(progress);
		if (progress->at_exit && progress->at_exit(progress))
			progress->at_exit = NULL;
		through &= !progress->at_exit;
		tide_progress_control_leave(progress);
	}
	return through;
}

static void set_exiting(struct tide_service *service, bool exiting)
{
	pthread_mutex_lock(&service->mutex);
	service->exiting = exiting;
	pthread_cond_broadcast(&service->visit_over);
	pthread_mutex_unlock(&service->mutex);
}

/* The engines close side by side: they share one linger, and one may be another's peer. */
static void stop_at_exit(struct tide_service *service)
{
	set_exiting(service, true);
	if (locks_can_be_had(service)) {
		while (!step_closes(service))
			poll(NULL, 0, 1);
		end_thread(service);
	}
	set_exiting(service, false);
}

void tide_service_stop_all(void)
{
	for (;;) {
		struct tide_service *service;

		lock_running();
		service = tide_list_first(&running, struct tide_service, member);
		if (service)
			tide_list_remove(&service->member);
		tide_fd_end();
		if (!service)
			return;
		stop_at_exit(service);
	}
}
