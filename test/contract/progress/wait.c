/* Blocking reads, wait descriptors, and progress that needs no caller. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#include "contract/harness/fixture.h"

#define LONG_MS ((int) scaled_time(DEADLINE_MS))
#define BRIEF_MS 30
#define IDLE_MS 300

static bool is_asleep(pid_t pid)
{
	char path[64], state = 0;
	FILE *stat;

	snprintf(path, sizeof(path), "/proc/%d/task/%d/stat", pid, pid);
	stat = fopen(path, "re");
	CHECK_TRUE(stat && fscanf(stat, "%*d (%*[^)]) %c", &state) == 1);
	fclose(stat);
	return state == 'S';
}

struct later {
	pid_t sleeper;
	step_fn *step;
	struct xfer xfer;
};

static void later_step(struct node *node, void *argument)
{
	struct later *later = argument;

	SPIN_UNTIL(is_asleep(later->sleeper));
	later->step(node, &later->xfer);
}

/* Has the peer take a step as soon as this thread has blocked. */
static void once_asleep(struct node *peer, step_fn *step, struct xfer xfer)
{
	node_finish(peer, NULL, 0);
	node_start(peer, later_step, &(struct later){getpid(), step, xfer}, sizeof(struct later));
}

static void send_step(struct node *node, void *xfer)
{
	post_send(node, *(struct xfer *) xfer);
}

static void receive_step(struct node *node, void *xfer)
{
	post_recv(node, *(struct xfer *) xfer);
}

static void write_then_send_step(struct node *node, void *xfer)
{
	expect_done(post_write(node, *(struct xfer *) xfer));
	post_send(node, XFER(0));
}

static void reset_step(struct node *node, void *unused)
{
	(void) unused;
	CHECK_OK(reset_peer(node, 0));
}

/* Only the test reads the queues of `self`, and it has seen the link come up. */
static struct pair pair_waiting(enum fi_wait_obj wait, enum fi_threading threading)
{
	struct node *self = node_open(
		CONFIG(.wait = wait, .threading = threading, .counters = true, .notices = true));
	struct pair pair = pair_link(self, node_spawn(CONFIG(.notices = true)));

	node_hold(self, true);
	return pair;
}

/* A wait that ends only at its timeout has lost a wake-up, even if it then finds what it wants. */
#define WOKEN(call, result)                                                                        \
	do {                                                                                       \
		uint64_t start_ = now_ms();                                                        \
                                                                                                   \
		CHECK_EQ(call, result);                                                            \
		CHECK(now_ms() - start_ < (uint64_t) LONG_MS, "%s was not woken", #call);          \
	} while (0)

static void expect_read(struct op *op)
{
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;

	WOKEN(fi_cq_sreadfrom(op->node->cq, &entry, 1, &source, NULL, LONG_MS), 1);
	CHECK_TRUE(entry.op_context == op && (op->kind != OP_RECV || source == 0));
}

TEST(waiting, sread_moves_data_both_ways_and_serves_rma_while_it_blocks)
{
	static const enum fi_wait_obj waits[] = {FI_WAIT_UNSPEC, FI_WAIT_FD};

	for (size_t i = 0; i < COUNT_OF(waits); i++) {
		struct pair pair = pair_waiting(waits[i], FI_THREAD_DOMAIN);
		struct region *region = region_open(pair.self, 8 * LARGE, REMOTE_ACCESS, 1);
		struct op *op;

		for (size_t size = SMALL; size < BULK; size *= 512) {
			struct xfer xfer = {.size = size, .seed = size, .flags = FI_MATCH_COMPLETE};

			op = post_recv(pair.self, XFER(.size = size));
			once_asleep(pair.peer, send_step, xfer);
			expect_read(op);
			CHECK_TRUE(op_holds(op, 0, size, size));
			op = post_send(pair.self, xfer);
			once_asleep(pair.peer, receive_step, XFER(.size = size));
			expect_read(op);
		}
		op = post_recv(pair.self, XFER(0));
		once_asleep(pair.peer, write_then_send_step,
			    XFER(.size = region->size, .seed = 1, .key = 1));
		expect_read(op);
		CHECK_TRUE(payload_matches(region->bytes, region->size, 1));
		node_finish(pair.peer, NULL, 0);
	}
}

#define TIMES_OUT(call, result)                                                                    \
	do {                                                                                       \
		uint64_t start_ = now_ms();                                                        \
                                                                                                   \
		CHECK_EQ(call, result);                                                            \
		CHECK(now_ms() - start_ >= BRIEF_MS - 1, "%s came back early", #call);             \
	} while (0)

TEST(waiting, each_wait_times_out_and_needs_a_wait_object)
{
	struct node *self = pair_waiting(FI_WAIT_UNSPEC, FI_THREAD_DOMAIN).self;
	struct node *plain = node_open(CONFIG(.counters = true));
	struct fi_cq_tagged_entry entry;
	uint32_t type;
	int fd;

	CHECK_EQ(fi_cq_sread(self->cq, &entry, 1, NULL, 0), -FI_EAGAIN);
	TIMES_OUT(fi_cq_sread(self->cq, &entry, 1, NULL, BRIEF_MS), -FI_EAGAIN);
	TIMES_OUT(fi_eq_sread(self->eq, &type, &entry, sizeof(entry), BRIEF_MS, 0), -FI_EAGAIN);
	TIMES_OUT(fi_cntr_wait(self->rx_counter, 2, BRIEF_MS), -FI_ETIMEDOUT);
	CHECK_OK(fi_cntr_wait(self->rx_counter, 1, 0));
	CHECK_TRUE(fi_control(&plain->cq->fid, FI_GETWAIT, &fd) < 0);
	CHECK_TRUE(fi_trywait(plain->fabric, (struct fid *[]){&plain->domain->fid}, 1) < 0);
}

TEST(waiting, a_counter_wakes_at_its_threshold_and_every_wait_at_a_reset)
{
	struct pair pair = pair_waiting(FI_WAIT_UNSPEC, FI_THREAD_DOMAIN);
	struct node *self = pair.self;
	struct fi_cq_tagged_entry entry;
	struct fi_tide_notice notice;
	uint32_t type = 0;

	post_recv(self, XFER(.size = LARGE));
	once_asleep(pair.peer, send_step, XFER(.size = LARGE));
	WOKEN(fi_cntr_wait(self->rx_counter, 2, LONG_MS), 0);
	for (unsigned waiter = 0; waiter < 3; waiter++) {
		node_drive(self);
		post_recv(self, XFER(0));
		once_asleep(pair.peer, reset_step, XFER(0));
		if (waiter == 0)
			WOKEN(fi_cq_sread(self->cq, &entry, 1, NULL, LONG_MS), -FI_EAVAIL);
		if (waiter == 1)
			WOKEN(fi_cntr_wait(self->rx_counter, 3, LONG_MS), -FI_EAVAIL);
		WOKEN(fi_eq_sread(self->eq, &type, &notice, sizeof(notice), LONG_MS, 0),
		      sizeof(notice));
		CHECK_EQ(type, FI_TIDE_EVENT_LINK_DOWN);
		WOKEN(fi_eq_sread(self->eq, &type, &notice, sizeof(notice), LONG_MS, 0),
		      sizeof(notice));
		CHECK_EQ(type, FI_TIDE_EVENT_LINK_UP);
	}
	node_finish(pair.peer, NULL, 0);
}

/* Wakes the main thread in each way that another thread can, as it asks for them. */
static atomic_uint wakes_asked;

static void await_sleeper(unsigned turn)
{
	SPIN_UNTIL(wakes_asked == turn && is_asleep(getpid()));
}

static void *wake_in_turn(void *argument)
{
	struct node *self = argument;

	await_sleeper(1);
	CHECK_OK(fi_cq_signal(self->cq));
	await_sleeper(2);
	CHECK_OK(fi_cntr_add(self->tx_counter, 100));
	await_sleeper(3);
	CHECK_OK(remove_peer(self, 0));
	return NULL;
}

TEST(waiting, another_thread_wakes_a_waiter_by_a_signal_an_addition_or_a_removal)
{
	struct node *self = pair_waiting(FI_WAIT_UNSPEC, FI_THREAD_SAFE).self;
	struct fi_cq_tagged_entry entry;
	pthread_t waker;

	post_recv(self, XFER(0));
	CHECK_OK(pthread_create(&waker, NULL, wake_in_turn, self));
	wakes_asked++;
	WOKEN(fi_cq_sread(self->cq, &entry, 1, NULL, LONG_MS), -FI_EAGAIN);
	wakes_asked++;
	WOKEN(fi_cntr_wait(self->tx_counter, 100, LONG_MS), 0);
	wakes_asked++;
	WOKEN(fi_cq_sread(self->cq, &entry, 1, NULL, LONG_MS), -FI_EAVAIL);
	CHECK_OK(pthread_join(waker, NULL));
}

/* The loop of an event-driven program, on one of the node's queues. */
struct loop {
	struct node *node;
	struct fid *queue;
	int epoll;
};

static struct loop loop_on(struct node *node, struct fid *queue)
{
	struct loop loop = {node, queue, epoll_create1(EPOLL_CLOEXEC)};
	int fd = -1;

	CHECK_OK(fi_control(queue, FI_GETWAIT, &fd));
	CHECK_OK(
		epoll_ctl(loop.epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}));
	return loop;
}

/* False if it slept for the whole time. */
static bool loop_sleep(const struct loop *loop, int ms)
{
	int safe = fi_trywait(loop->node->fabric, (struct fid *[]){loop->queue}, 1);

	CHECK_TRUE(!safe || safe == -FI_EAGAIN);
	return safe || epoll_wait(loop->epoll, &(struct epoll_event){0}, 1, ms);
}

#define LOOP_UNTIL(loop, condition)                                                                \
	while (node_drive((loop)->node), !(condition))                                             \
	CHECK(loop_sleep(loop, LONG_MS), "a wake-up was lost")

static size_t size_in_round(size_t round)
{
	return round % 50 ? SMALL : LARGE;
}

/* Each send waits for the last to be matched, so that none makes up for a lost wake-up. */
static void send_at_random(struct node *node, void *rounds)
{
	uint64_t random = 1;

	for (size_t round = 0; round < *(size_t *) rounds; round++) {
		size_t pause_ns = random_below(&random, 100000);
		struct op *send;

		if (pause_ns % 2)
			nanosleep(&(struct timespec){.tv_nsec = (long) pause_ns}, NULL);
		send = post_send(node, XFER(.size = size_in_round(round), .seed = round,
					    .flags = FI_MATCH_COMPLETE));
		expect_done(send);
		op_free(send);
	}
}

TEST(wait_descriptor, no_wake_up_is_lost_against_randomly_timed_sends)
{
	struct node *self = node_open(CONFIG(.wait = FI_WAIT_FD)), *peer = node_spawn(CONFIG());
	struct loop loop = loop_on(self, &self->cq->fid);
	size_t rounds = scaled_count(2000);

	insert_peer(peer, self);
	node_start(peer, send_at_random, &rounds, sizeof(rounds));
	for (size_t round = 0; round < rounds; round++) {
		struct op *receive =
			post_recv(self, XFER(.addr = ANY, .size = size_in_round(round)));

		LOOP_UNTIL(&loop, receive->done);
		expect_payload(receive, receive->xfer.size, round);
		op_free(receive);
	}
	node_finish(peer, NULL, 0);
}

static void die_step(struct node *node, void *unused)
{
	(void) node, (void) unused;
	raise(SIGKILL);
}

TEST(wait_descriptor, each_kind_of_queue_is_quiet_when_idle_and_woken_by_a_death)
{
	for (size_t kind = 0; kind < 3; kind++) {
		struct pair pair = pair_waiting(FI_WAIT_FD, FI_THREAD_DOMAIN);
		struct node *self = pair.self;
		struct fid *queues[] = {&self->cq->fid, &self->eq->fid, &self->rx_counter->fid};
		struct loop loop = loop_on(self, queues[kind]);
		struct op *receive = post_recv(self, XFER(0));
		uint64_t cpu_ms = usage_of(NULL).cpu_ms;

		check_case("queue %zu", kind);
		for (unsigned wakes = 0; loop_sleep(&loop, IDLE_MS); wakes++) {
			CHECK(wakes < 10, "the idle descriptor keeps waking");
			CHECK_EQ(fi_cntr_read(self->rx_counter), 1);
			node_drive(self);
		}
		CHECK_TRUE(usage_of(NULL).cpu_ms - cpu_ms < scaled_time(IDLE_MS / 3));

		once_asleep(pair.peer, die_step, XFER(0));
		LOOP_UNTIL(&loop, receive->done && self->event_count == 2);
		expect_error(receive, FI_ECONNRESET);
		node_kill(pair.peer);
	}
}

TEST(wait_descriptor, trywait_refuses_while_an_entry_is_unread)
{
	struct node *self = node_open(CONFIG(.wait = FI_WAIT_FD));
	struct fid *queues[] = {&self->eq->fid, &self->cq->fid};
	struct op *posted = post_recv(self, XFER(.addr = ANY));

	CHECK_OK(fi_trywait(self->fabric, queues, 2));
	CHECK_OK(op_cancel(posted));
	CHECK_EQ(fi_trywait(self->fabric, queues, 2), -FI_EAGAIN);
	expect_cancelled(posted);
	CHECK_OK(fi_trywait(self->fabric, queues, 2));
}

TEST(auto_progress, transfers_finish_while_the_caller_makes_no_call)
{
	struct node *self = node_open(CONFIG(.progress = FI_PROGRESS_AUTO)),
		    *peer = node_spawn(CONFIG());
	struct xfer xfer = {.size = 8 * LARGE, .seed = 1, .key = 1};
	struct op *receive, *send;
	uint64_t cpu_ms;

	CHECK_EQ(self->info->domain_attr->data_progress, FI_PROGRESS_AUTO);
	region_open(self, xfer.size, REMOTE_ACCESS, xfer.key);
	insert_peer(self, peer);
	insert_peer(peer, self);
	node_hold(self, true);
	receive = post_recv(self, xfer);
	send = post_send(self, xfer);

	expect_payload(post_recv(peer, xfer), xfer.size, 1);
	expect_done(post_write(peer, xfer));
	expect_payload(post_read(peer, xfer), xfer.size, 1);
	deliver(peer, xfer);
	cpu_ms = usage_of(NULL).cpu_ms;
	CHECK_OK(poll(NULL, 0, IDLE_MS));
	CHECK_TRUE(usage_of(NULL).cpu_ms - cpu_ms < scaled_time(IDLE_MS / 3));

	node_hold(self, false);
	expect_payload(receive, xfer.size, 1);
	expect_done(send);
}
