/* Over TCP the kernel copies long transfers, so a bad page is an error entry and nothing more. */
#include <sys/mman.h>

#include "contract/fault/pages.h"
#include "contract/link/traffic.h"

#define SIZE_MAX_TESTED (5 * MIB)
#define READ_WRITE (PROT_READ | PROT_WRITE)

/* The larger size is more than goes ahead of a match. Tide copies the first 17 KiB itself. */
static const struct spot {
	size_t size, offset;
} spots[] = {{MIB, 64 * KIB},
	     {MIB, MIB / 2},
	     {MIB, MIB - 1},
	     {200 * KIB + 1, 200 * KIB},
	     {SIZE_MAX_TESTED, 9 * MIB / 2},
	     {SIZE_MAX_TESTED, SIZE_MAX_TESTED - 1}};

struct trial {
	struct pair pair;
	uint8_t *pages;	       /* `self` has the bad one */
	struct region *region; /* the peer's, and sound */
	struct xfer xfer;
};

/* Runs the transfer for each spot, with checked traffic beside it on the same link. */
static void each_spot(int access, void (*transfer)(const struct trial *trial))
{
	struct node *self = node_spawn(CONFIG(.notices = true));
	struct pair pair = pair_link(self, node_spawn(CONFIG(.notices = true)));
	struct stream out = {self, pair.peer, .random = 1}, in = {pair.peer, self, .random = 2};
	struct trial trial = {pair, pages_alloc(SIZE_MAX_TESTED),
			      .region = region_open(pair.peer, SIZE_MAX_TESTED, REMOTE_ACCESS, 1)};
	uint64_t epoch = peer_value(self, 0, FI_TIDE_PEER_EPOCH);

	for (size_t i = 0; i < 2 * COUNT_OF(spots); i++) {
		const struct spot *spot = &spots[i % COUNT_OF(spots)];
		bool alone = i < COUNT_OF(spots);

		check_case("byte %zu of %zu, %s", spot->offset, spot->size,
			   alone ? "alone" : "in traffic");
		trial.xfer =
			XFER(.size = spot->size, .tag = i, .seed = i, .key = trial.region->key);
		if (!alone) {
			stream_step(&out);
			stream_step(&in);
		}
		page_protect(self, trial.pages + spot->offset, access);
		transfer(&trial);
		page_protect(self, trial.pages + spot->offset, READ_WRITE);
	}
	stream_finish(&out);
	stream_finish(&in);
	expect_undisturbed(pair, epoch);
	CHECK_EQ(peer_value(self, 0, FI_TIDE_PEER_RESUMES), 0);
	CHECK_EQ(peer_value(self, 0, FI_TIDE_PEER_TX_QUEUED), 0);
}

static struct op *post_bad(const struct trial *trial, enum op_kind kind)
{
	return op_post(op_with_pages(trial->pair.self, kind, trial->xfer, trial->pages));
}

static void expect_fault(struct op *op)
{
	expect_error(op, FI_EFAULT);
	op_return_pages(op);
}

static void send_expected(const struct trial *trial)
{
	struct op *receive = post_recv(trial->pair.peer, trial->xfer);

	expect_fault(post_bad(trial, OP_SEND));
	expect_error(receive, FI_ECONNRESET);
	op_free(receive);
}

TEST(tcp_bad_page, fails_a_send_and_its_receive)
{
	each_spot(PROT_NONE, send_expected);
}

/* The send may fail on what goes ahead, and then its message is withdrawn before any match. */
static void send_unexpected(const struct trial *trial)
{
	struct op *send = post_bad(trial, OP_SEND), *receive;

	exchange(trial->pair.self, 0, trial->pair.peer, SMALL);
	receive = post_recv(trial->pair.peer, trial->xfer);
	expect_fault(send);
	exchange(trial->pair.self, 0, trial->pair.peer, SMALL);
	if (!receive->done)
		op_cancel(receive);
	if (op_wait(receive)->entry.err != FI_ECANCELED)
		expect_error(receive, FI_ECONNRESET);
	op_free(receive);
}

TEST(tcp_bad_page, fails_a_send_that_was_unexpected)
{
	each_spot(PROT_NONE, send_unexpected);
}

/* Remote data would tell the target that the write was whole; the last check finds none. */
static void write_from(const struct trial *trial)
{
	struct trial with_data = *trial;

	with_data.xfer.flags = FI_REMOTE_CQ_DATA;
	expect_fault(post_bad(&with_data, OP_WRITE));
}

TEST(tcp_bad_page, fails_a_write_from_it)
{
	each_spot(PROT_NONE, write_from);
}

static void receive_into(const struct trial *trial)
{
	struct op *receive = post_bad(trial, OP_RECV);
	struct op *send = post_send(trial->pair.peer, trial->xfer);

	expect_fault(receive);
	op_wait(send);
	op_free(send);
}

TEST(tcp_bad_page, fails_a_receive_into_it)
{
	each_spot(PROT_READ, receive_into);
}

static void read_into(const struct trial *trial)
{
	expect_fault(post_bad(trial, OP_READ));
}

TEST(tcp_bad_page, fails_a_read_into_it)
{
	each_spot(PROT_READ, read_into);
}

static void register_step(struct node *node, void *argument)
{
	struct region *region = argument;

	CHECK_OK(fi_mr_reg(node->domain, region->bytes, region->size, REMOTE_ACCESS, 0, region->key,
			   0, &region->mr, NULL));
	region->key = fi_mr_key(region->mr);
}

static void deregister_step(struct node *node, void *region)
{
	(void) node;
	CLOSE(((struct region *) region)->mr);
}

static void access_bad_region(const struct trial *trial, enum op_kind kind)
{
	struct region region = {.bytes = trial->pages, .size = trial->xfer.size, .key = 2};
	struct op *op;

	node_call(trial->pair.self, register_step, &region, sizeof(region));
	op = op_post(op_new(trial->pair.peer, kind, XFER(.size = region.size, .key = region.key)));
	CHECK(op_wait(op)->entry.err, "the access succeeded");
	op_free(op);
	node_call(trial->pair.self, deregister_step, &region, sizeof(region));
}

static void read_region(const struct trial *trial)
{
	access_bad_region(trial, OP_READ);
}

TEST(tcp_bad_page, fails_a_read_of_its_region)
{
	each_spot(PROT_NONE, read_region);
}

static void write_region(const struct trial *trial)
{
	access_bad_region(trial, OP_WRITE);
}

TEST(tcp_bad_page, fails_a_write_to_its_region)
{
	each_spot(PROT_READ, write_region);
}
