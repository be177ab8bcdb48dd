/* Where tide itself copies, a bad page is an ordinary signal, in the service thread too. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "contract/fault/pages.h"

/* In shared memory. The handler mends the page, as a garbage collector's or a pager's does. */
struct trap {
	uint8_t *page;
	int file; /* behind the page, for SIGBUS */
	atomic_int signal;
	atomic_bool in_main_thread;
};

static struct trap *trap;

static void mend(int signal)
{
	trap->in_main_thread = gettid() == getpid();
	trap->signal = signal;
	if (signal == SIGBUS ? ftruncate(trap->file, getpagesize())
			     : mprotect(trap->page, (size_t) getpagesize(), PROT_READ | PROT_WRITE))
		_exit(1);
}

static void install_step(struct node *node, void *argument)
{
	const struct sigaction action = {.sa_handler = mend};

	(void) node;
	trap = *(void **) argument;
	CHECK_OK(sigaction(SIGSEGV, &action, NULL));
	CHECK_OK(sigaction(SIGBUS, &action, NULL));
}

/* Puts an empty file behind the page. */
static void truncate_step(struct node *node, void *unused)
{
	(void) node, (void) unused;
	trap->file = memfd_create("empty", MFD_CLOEXEC);
	CHECK_TRUE(mmap(trap->page, (size_t) getpagesize(), PROT_READ | PROT_WRITE,
			MAP_SHARED | MAP_FIXED, trap->file, 0) == trap->page);
}

static struct pair pair_with_handler(enum fi_progress progress)
{
	struct node *self = node_spawn(CONFIG(.notices = true, .progress = progress));

	trap = shared_alloc(sizeof(*trap));
	node_call(self, install_step, &trap, sizeof(void *));
	return pair_link(self, node_open(CONFIG(.notices = true)));
}

static void set_trap(struct node *node, uint8_t *page, int signal)
{
	trap->page = page;
	trap->signal = 0;
	if (signal == SIGBUS)
		node_call(node, truncate_step, NULL, 0);
	else
		page_protect(node, page, PROT_NONE);
}

static void receive_in_service_thread(int signal)
{
	static const size_t sizes[] = {SMALL, 12 * KIB, LARGE};
	struct pair pair = pair_with_handler(FI_PROGRESS_AUTO);

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		struct xfer xfer = {.size = sizes[i], .seed = i, .flags = FI_DELIVERY_COMPLETE};
		struct op *receive = op_with_pages(pair.self, OP_RECV, XFER(.size = xfer.size),
						   pages_alloc(xfer.size));

		check_case("%zu bytes", xfer.size);
		set_trap(pair.self, receive->buffer, signal);
		node_hold(op_post(receive)->node, true);
		expect_done(post_send(pair.peer, xfer));
		CHECK_EQ(trap->signal, signal);
		CHECK_TRUE(!trap->in_main_thread);
		node_hold(pair.self, false);
		expect_payload(receive, xfer.size, i);
		op_return_pages(receive);
	}
	expect_quiet(pair.self);
}

TEST(fault_handler, runs_in_the_service_thread_for_SIGSEGV)
{
	receive_in_service_thread(SIGSEGV);
}

TEST(fault_handler, runs_in_the_service_thread_for_SIGBUS)
{
	receive_in_service_thread(SIGBUS);
}

TEST(fault_handler, runs_in_the_service_thread_for_a_region)
{
	struct pair pair = pair_with_handler(FI_PROGRESS_AUTO);
	size_t page = (size_t) getpagesize();
	struct region *region = region_open(pair.self, 2 * page, REMOTE_ACCESS, 1);
	struct xfer xfer = {.size = 8,
			    .key = region->key,
			    .offset = page - (uintptr_t) region->bytes % page,
			    .seed = 1};

	node_hold(pair.self, true);
	for (enum op_kind kind = OP_WRITE; kind <= OP_FETCH_ADD; kind++) {
		xfer.flags = kind == OP_WRITE ? FI_DELIVERY_COMPLETE : 0;
		set_trap(pair.self, region->bytes + xfer.offset, SIGSEGV);
		expect_payload(op_post(op_new(pair.peer, kind, xfer)), xfer.size, 1);
		CHECK_EQ(trap->signal, SIGSEGV);
		CHECK_TRUE(!trap->in_main_thread);
	}
	node_hold(pair.self, false);
}

TEST(fault_handler, runs_in_the_caller_for_a_short_send)
{
	struct pair pair = pair_with_handler(FI_PROGRESS_MANUAL);
	struct xfer xfer = {.size = 12 * KIB, .seed = 1};
	struct op *send = op_with_pages(pair.self, OP_SEND, xfer, pages_alloc(12 * KIB));

	set_trap(pair.self, send->buffer, SIGSEGV);
	op_post(send);
	expect_payload(post_recv(pair.peer, xfer), 12 * KIB, 1);
	expect_done(send);
	CHECK_EQ(trap->signal, SIGSEGV);
	op_return_pages(send);
}
