#include "progress/sleep.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>

#include "util/clock.h"
#include "util/memory.h"
#include "util/process.h"

/*
 * A wait polls before it sleeps, since input often comes sooner than a wake-up would. For how long
 * is learnt between these bounds. The upper one exceeds two wake-ups, or two sides that answer each
 * other, once both asleep, would never catch each other awake again.
 */
#define SPIN_MIN_NS 4000U
#define SPIN_MAX_NS 200000U

/* A wait reads the clock once in this many passes. */
#define PASSES_PER_LOOK 32

/* A wait that does not sleep looks for signals this often. */
#define SIGNAL_CHECK_NS 20000U

/* Empty polls between two yields. */
#define PATIENCE_MIN 64
#define PATIENCE_MAX 32768

static int include(int set, int fd)
{
	return epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) ? -errno
											   : 0;
}

/* Makes `fd` follow the leader's data reactor. A dormant engine has none. */
static int include_reactor(struct tide_waitable *waitable, const struct tide_progress *leader)
{
	int ret;

	if (waitable->fd < 0 || waitable->reactor_fd == leader->data.fd)
		return 0;
	ret = include(waitable->fd, leader->data.fd);
	if (ret)
		return ret;
	if (waitable->reactor_fd >= 0)
		epoll_ctl(waitable->fd, EPOLL_CTL_DEL, waitable->reactor_fd, NULL);
	waitable->reactor_fd = leader->data.fd;
	return 0;
}

static int open_fd(struct tide_waitable *waitable)
{
	const struct tide_progress *leader = tide_progress_leader(waitable->progress);
	int ret;

	waitable->external.flag_fd = tide_flag_open();
	if (waitable->external.flag_fd < 0)
		return waitable->external.flag_fd;
	waitable->fd = tide_fd_open(epoll_create1(EPOLL_CLOEXEC));
	if (waitable->fd < 0)
		return waitable->fd;
	ret = include(waitable->fd, waitable->external.flag_fd);
	return ret ? ret : include_reactor(waitable, leader);
}

int tide_waitable_need_fd(struct tide_waitable *waitable)
{
	int ret = waitable->fd < 0 ? open_fd(waitable) : 0;

	if (ret) {
		tide_fd_close(&waitable->fd);
		tide_fd_close(&waitable->external.flag_fd);
	}
	return ret;
}

int tide_waitable_open(struct tide_waitable *waitable, struct tide_progress *progress, bool with_fd)
{
	int ret;

	assert(tide_progress_held(progress));
	*waitable = (struct tide_waitable){.progress = progress,
					   .fd = -1,
					   .external.flag_fd = -1,
					   .reactor_fd = -1,
					   .spin_ns = SPIN_MIN_NS};
	tide_list_init(&waitable->sleepers);
	tide_list_init(&waitable->external.member);
	ret = with_fd ? tide_waitable_need_fd(waitable) : 0;
	if (!ret)
		tide_list_append(&tide_progress_leader(progress)->waitables, &waitable->member);
	return ret;
}

static void enrol(struct tide_waitable *waitable, struct tide_sleeper *sleeper)
{
	if (sleeper->raised)
		tide_flag_lower(sleeper->flag_fd);
	sleeper->raised = false;
	if (!tide_list_linked(&sleeper->member)) {
		tide_list_append(&waitable->sleepers, &sleeper->member);
		tide_progress_count_sleeper(waitable->progress, true);
	}
}

static void withdraw(struct tide_waitable *waitable, struct tide_sleeper *sleeper)
{
	if (tide_list_linked(&sleeper->member)) {
		tide_list_remove(&sleeper->member);
		tide_progress_count_sleeper(waitable->progress, false);
	}
}

void tide_waitable_close(struct tide_waitable *waitable)
{
	assert(tide_progress_held(waitable->progress));
	withdraw(waitable, &waitable->external);
	tide_list_unlink(&waitable->member);
	tide_fd_close(&waitable->fd);
	tide_fd_close(&waitable->external.flag_fd);
}

void tide_waitable_wake_all(struct tide_waitable *waitable)
{
	tide_list_each(struct tide_sleeper, sleeper, &waitable->sleepers, member) {
		withdraw(waitable, sleeper);
		sleeper->raised = true;
		tide_flag_raise(sleeper->flag_fd);
	}
}

void tide_waitables_move(struct tide_progress *leader, struct tide_progress *from)
{
	struct tide_list moved;

	tide_list_move(&moved, &from->waitables);
	tide_list_each(struct tide_waitable, waitable, &moved, member) {
		tide_waitable_wake_all(waitable);
		(void) include_reactor(waitable, leader); /* fi_trywait tries again */
		tide_list_unlink(&waitable->member);
		tide_list_append(&leader->waitables, &waitable->member);
	}
}

bool tide_waitable_arm_fd(struct tide_waitable *waitable)
{
	if (include_reactor(waitable, tide_progress_leader(waitable->progress)))
		return false;
	enrol(waitable, &waitable->external);
	tide_progress_arm(waitable->progress);
	return !waitable->external.raised;
}

static int take_sleeper(struct tide_progress *progress, struct tide_sleeper **taken)
{
	struct tide_sleeper *sleeper =
		tide_list_first(&progress->spare_sleepers, struct tide_sleeper, member);

	if (sleeper) {
		tide_list_unlink(&sleeper->member);
	} else {
		int fd = tide_flag_open();

		if (fd < 0)
			return fd;
		sleeper = calloc(1, sizeof(*sleeper));
		if (!sleeper) {
			tide_fd_close(&fd);
			return -ENOMEM;
		}
		sleeper->flag_fd = fd;
	}
	tide_list_init(&sleeper->member);
	*taken = sleeper;
	return 0;
}

/* A long wait blocks signals except inside ppoll, so that it knows of every handler that runs. */
struct signals {
	bool blocked;
	sigset_t callers_mask;
};

static void block_signals(struct signals *signals)
{
	/* The kernel kills a thread that causes one of these while it is blocked. */
	static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
	sigset_t mask;

	if (signals->blocked)
		return;
	sigfillset(&mask);
	for (size_t i = 0; i < tide_count(faults); i++)
		sigdelset(&mask, faults[i]);
	pthread_sigmask(SIG_BLOCK, &mask, &signals->callers_mask);
	signals->blocked = true;
}

/* Polls without the lock, and returns whether a signal's handler ran. */
static bool poll_unlocked(struct tide_progress *progress, struct pollfd *fds, nfds_t count,
			  int timeout_ms, struct signals *signals)
{
	struct timespec timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000000L};
	bool interrupted;

	block_signals(signals);
	tide_progress_leave(progress); /* arms the worker if there are sleepers */
	interrupted =
		ppoll(fds, count, timeout_ms < 0 ? NULL : &timeout, &signals->callers_mask) < 0 &&
		errno == EINTR;
	tide_progress_enter(progress);
	return interrupted;
}

/* Returns whether a signal's handler ran. */
static bool sleep_once(struct tide_waitable *waitable, int timeout_ms, struct signals *signals)
{
	struct tide_progress *progress = waitable->progress;
	struct pollfd fds[] = {{.fd = tide_progress_leader(progress)->data.fd, .events = POLLIN},
			       {.fd = -1, .events = POLLIN}};
	struct tide_sleeper *sleeper = NULL;
	bool interrupted;

	if (take_sleeper(progress, &sleeper)) {
		/* Out of descriptors: nothing can wake us, so look again soon. */
		timeout_ms = 1;
	} else {
		enrol(waitable, sleeper);
		fds[1].fd = sleeper->flag_fd;
	}

	interrupted = poll_unlocked(progress, fds, tide_count(fds), timeout_ms, signals);
	if (sleeper) {
		withdraw(waitable, sleeper);
		tide_list_append(&progress->spare_sleepers, &sleeper->member);
	}
	if (fds[0].revents)
		tide_reactor_dispatch(&tide_progress_leader(progress)->data);
	return interrupted;
}

/* Polls for longer where that would have spared the sleep, and else for less. */
static void learn_spin(struct tide_waitable *waitable, uint64_t quiet_ns)
{
	uint64_t spin_ns = quiet_ns < SPIN_MAX_NS ? 2 * quiet_ns : waitable->spin_ns / 2;

	waitable->spin_ns = (uint32_t) tide_max(SPIN_MIN_NS, tide_min(spin_ns, SPIN_MAX_NS));
}

/* Lets control calls and other callers in, and at times other processes. */
static void pause_polling(struct tide_progress *leader, bool found, struct signals *signals)
{
	bool idle = !found && tide_progress_idles(leader);

	tide_progress_leave(leader);
	if (idle) {
		block_signals(signals);
		tide_idle_yield(leader);
	}
	tide_progress_enter(leader);
}

struct wait {
	int timeout_ms;
	bool timed; /* the clock has been read, and the times below are set */
	uint64_t deadline;
	uint64_t quiet_since;
	uint64_t signals_checked;
	struct signals signals;
};

/*
 * Looks at the clock, and sleeps if it is time to. `found` says that the last pass had work.
 * Gives -ETIMEDOUT, -EINTR if a signal's handler ran, 1 after a sleep, and else 0.
 */
static int look(struct tide_waitable *waitable, struct wait *wait, bool found)
{
	uint64_t now = tide_now_ns();
	int timeout_ms;

	if (!wait->timed) {
		wait->deadline = tide_deadline_after(wait->timeout_ms);
		wait->quiet_since = wait->signals_checked = now;
		wait->timed = true;
	}
	timeout_ms = tide_timeout_until(wait->deadline);
	if (!timeout_ms)
		return -ETIMEDOUT;
	if (found)
		wait->quiet_since = now;
	if (now - wait->quiet_since >= waitable->spin_ns) {
		bool interrupted = sleep_once(waitable, timeout_ms, &wait->signals);

		learn_spin(waitable, tide_now_ns() - wait->quiet_since);
		return interrupted ? -EINTR : 1;
	}
	if (now - wait->signals_checked < SIGNAL_CHECK_NS)
		return 0;
	wait->signals_checked = now;
	return poll_unlocked(waitable->progress, NULL, 0, 0, &wait->signals) ? -EINTR : 0;
}

static int progress_until(struct tide_waitable *waitable, bool (*done)(void *argument),
			  void *argument, struct wait *wait)
{
	struct tide_progress *progress = waitable->progress;
	int seen = wait->timeout_ms ? 0 : -ETIMEDOUT;

	for (unsigned passes = 1;; passes++) {
		struct tide_progress *leader = tide_progress_leader(progress);
		bool found = tide_leader_run(leader) || leader->busy;

		if (done(argument))
			return 0;
		if (seen < 0)
			return seen;
		/* Signals are blocked only in a long wait, which spares others two system calls. */
		if (leader->busy)
			block_signals(&wait->signals);
		if (seen || found || passes % PASSES_PER_LOOK == 0)
			seen = look(waitable, wait, found);
		if (!seen)
			pause_polling(leader, found, &wait->signals);
	}
}

int tide_waitable_wait(struct tide_waitable *waitable, bool (*done)(void *argument), void *argument,
		       int timeout_ms)
{
	struct wait wait;
	int ret;

	/* Field by field, since clearing the signal mask would show in a short wait. */
	wait.timeout_ms = timeout_ms;
	wait.timed = wait.signals.blocked = false;
	ret = progress_until(waitable, done, argument, &wait);
	if (wait.signals.blocked)
		pthread_sigmask(SIG_SETMASK, &wait.signals.callers_mask, NULL);
	return ret;
}

static long times_preempted(void)
{
	struct rusage usage;

	return getrusage(RUSAGE_THREAD, &usage) ? -1 : usage.ru_nivcsw;
}

void tide_idle_yield(struct tide_progress *progress)
{
	unsigned patience = atomic_load_explicit(&progress->patience, memory_order_relaxed);
	long before = times_preempted();

	sched_yield();
	patience = before >= 0 && times_preempted() == before ? 2 * patience : 0;
	atomic_store_explicit(&progress->patience,
			      (unsigned) tide_max(PATIENCE_MIN, tide_min(patience, PATIENCE_MAX)),
			      memory_order_relaxed);
}

void tide_sleepers_free_spare(struct tide_progress *progress)
{
	tide_list_each(struct tide_sleeper, sleeper, &progress->spare_sleepers, member) {
		tide_fd_close(&sleeper->flag_fd);
		free(sleeper);
	}
	tide_list_init(&progress->spare_sleepers);
}
