#include "transport/stream/flush_timer.h"

#include <sys/timerfd.h>

#include "util/process.h"

/*
 * The timer is set for the longer delay, and left alone while the shorter one remains, since
 * setting it is a system call.
 */
#define DELAY_MIN_NS 30000U
#define DELAY_MAX_NS 80000U

/*
 * This only clears the timer, since the service thread runs the deferred writes after any control
 * event.
 */
static void expired(struct tide_watch *watch, uint32_t events)
{
	(void) events;
	tide_flag_lower(watch->fd);
}

bool tide_flush_timer_get(struct tide_flush_timer *timer, struct tide_progress *progress)
{
	if (!timer->users) {
		int fd = tide_fd_open(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));

		*timer = (struct tide_flush_timer){.watch.ready = expired, .progress = progress};
		if (fd < 0)
			return false;
		if (tide_reactor_watch(&progress->control, &timer->watch, fd, EPOLLIN)) {
			tide_fd_close(&fd);
			return false;
		}
	}
	timer->users++;
	return true;
}

void tide_flush_timer_put(struct tide_flush_timer *timer)
{
	assert(timer->users);
	if (--timer->users)
		return;
	tide_reactor_forget(&timer->progress->control, &timer->watch);
	tide_fd_close(&timer->watch.fd);
}

void tide_flush_timer_arm(struct tide_flush_timer *timer)
{
	const struct itimerspec delay = {.it_value.tv_nsec = DELAY_MAX_NS};
	uint64_t now = tide_now_ns();

	if (now + DELAY_MIN_NS < timer->due_ns)
		return;
	timer->due_ns = now + DELAY_MAX_NS;
	timerfd_settime(timer->watch.fd, 0, &delay, NULL);
}
