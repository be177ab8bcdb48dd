/*
 * The one service thread of a domain or passive endpoint. For each of its open engines it sleeps on
 * the control reactor and the timers, and flushes what the caller left behind. Under
 * FI_PROGRESS_AUTO, and for a target of RMA, it *stands in*: it moves data while the caller is
 * away. It holds one engine's lock at a time.
 */
#ifndef TIDE_PROGRESS_SERVICE_H
#define TIDE_PROGRESS_SERVICE_H

#include "progress/progress.h"

/* A descriptor that the thread serves beside its engines. Neither function may wait for it. */
struct tide_service_job {
	int fd; /* -1 until `open` has succeeded */
	/* Called once, before the thread first sleeps. */
	void (*open)(struct tide_service_job *job);
	/* Called by the thread, with no lock, while the descriptor is readable. */
	void (*run)(struct tide_service_job *job, struct tide_service *service);
};

struct tide_service {
	/* The timers' clock, which the thread keeps running: see util/clock.h. */
	struct tide_clock clock;
	/*
	 * How often the clock is wound, and so how much of a process stop can count towards a
	 * timeout.
	 */
	uint32_t wind_ms;
	unsigned generation;
	atomic_bool stopping;
	atomic_bool is_target;
	atomic_uint lingerers;	      /* closes that are waiting for their peers */
	int wake_fd;		      /* opened with the first engine, like the reactor */
	struct tide_list member;      /* of the process's running services */
	struct tide_service_job *job; /* optional; set before the thread starts */

	/* The mutex guards the rest. It is taken after an engine's lock. */
	pthread_mutex_t mutex;
	bool started;
	pthread_t thread;
	struct tide_list engines;
	struct tide_progress *visited; /* the engine being served, with the mutex released */
	bool exiting;		       /* exit() is walking the engines, so none may leave */
	pthread_cond_t visit_over;
	struct tide_reactor reactor; /* of the engines' reactors */
};

void tide_service_init(struct tide_service *service, const struct tide_settings *settings);

/* Ends the thread. No engine is left. */
void tide_service_destroy(struct tide_service *service);

/* Whether this is a forked child's copy, which must not be touched. */
bool tide_service_inherited(const struct tide_service *service);

/*
 * Register an engine that is opening, with its lock held, and remove one that is closing, without.
 */
int tide_service_add(struct tide_progress *progress);
void tide_service_remove(struct tide_progress *progress);

/* These take an open engine, with its lock. Starting twice is harmless. */
int tide_service_start(struct tide_progress *progress);
void tide_service_wake(struct tide_progress *progress);

/* For the job: shows it each open engine in turn, under that engine's lock. Nothing is driven. */
void tide_service_inspect(struct tide_service *service,
			  void (*look)(struct tide_progress *progress, void *argument),
			  void *argument);

/*
 * A peer that closes waits `linger_ms` for its last data to be taken. It cannot say that it is
 * closing, since its BYE is behind the data, so the thread takes input whenever the caller has been
 * away for a fraction of that time.
 */
void tide_service_serve_linger(struct tide_progress *progress, uint32_t linger_ms);

/*
 * Peers can now reach a region, so from here on the thread stands in. That lasts for good, or a
 * program that registers each buffer would wake the thread each time.
 */
void tide_service_become_target(struct tide_service *service);

/*
 * Brackets a close's wait for its peers. One of them may be an endpoint of another engine, which
 * only the closing thread would have driven, so meanwhile even a short absence counts.
 */
void tide_service_begin_linger(struct tide_service *service);
void tide_service_end_linger(struct tide_service *service);

/* At exit or unloading: closes the links that the application left open, and stops the threads. */
void tide_service_stop_all(void);

#endif
