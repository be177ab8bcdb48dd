/* Threads that each drive an endpoint of one domain, and so run at the same time in the provider.
 */
#include <pthread.h>

#include "contract/harness/fixture.h"

#define ROUNDS 300
#define ADDITIONS 2000
#define FIRST_KEY 100

/* One thread, with an endpoint and a CQ that the harness leaves to it. */
struct side {
	pthread_t thread;
	struct node *node;
	fi_addr_t other;
	fi_addr_t self;
	size_t index;
	uint8_t out[LARGE], in[LARGE], exposed[LARGE];
};

struct request {
	bool done;
	int err;
};

static struct side sides[2];
static atomic_uint finished;
static _Atomic uint64_t latest_key;

static void read_cq(const struct side *side)
{
	struct fi_cq_err_entry entry = {0};
	ssize_t count = fi_cq_readfrom(side->node->cq, &entry, 1, &(fi_addr_t){0});
	struct request *request;

	if (count == -FI_EAVAIL)
		count = fi_cq_readerr(side->node->cq, &entry, 0);
	if (count == -FI_EAGAIN)
		return;
	CHECK_EQ(count, 1);
	request = entry.op_context;
	CHECK(!request->done, "an operation completed twice");
	*request = (struct request){true, entry.err};
}

static int outcome(const struct side *side, const struct request *request)
{
	SPIN_UNTIL(request->done || (read_cq(side), request->done));
	return request->err;
}

/* The other thread's last transfers need this endpoint's progress. */
static void finish(const struct side *side)
{
	finished++;
	for (uint64_t since_ms = now_ms(); finished < COUNT_OF(sides); relax(since_ms)) {
		check_others();
		read_cq(side);
	}
}

static void open_sides(void)
{
	struct config config = CONFIG(.threading = FI_THREAD_SAFE, .notices = true);

	for (size_t i = 0; i < COUNT_OF(sides); i++) {
		sides[i].index = i;
		sides[i].node = config.beside = node_open(config);
		node_hold(sides[i].node, true);
		sides[!i].other = sides[i].self = insert_peer(sides[i].node, sides[i].node);
	}
}

static void run_sides(void *(*work)(void *side))
{
	for (size_t i = 0; i < COUNT_OF(sides); i++)
		CHECK_OK(pthread_create(&sides[i].thread, NULL, work, &sides[i]));
	for (size_t i = 0; i < COUNT_OF(sides); i++)
		CHECK_OK(pthread_join(sides[i].thread, NULL));
	check_others();
}

static void swap_messages(struct side *side, uint64_t round)
{
	size_t size = round % 16 ? SMALL : 100 * KIB;
	struct request receive = {0}, send = {0};

	payload_fill(side->out, size, round);
	CHECK_OK(fi_trecv(side->node->ep, side->in, size, NULL, side->other, round, 0, &receive));
	CHECK_OK(fi_tsend(side->node->ep, side->out, size, NULL, side->other, round, &send));
	CHECK_EQ(outcome(side, &send), 0);
	CHECK_EQ(outcome(side, &receive), 0);
	CHECK_TRUE(payload_matches(side->in, size, round));
}

static struct node *outsider;
static _Atomic fi_addr_t outsider_addr;
static atomic_bool both_have_posted;

/*
 * The first thread removes a peer that both endpoints have a link to and a receive for, and grows
 * the AV under the other. It also writes to the region that the other is about to close.
 */
static void churn_peers(struct side *side, uint64_t round)
{
	struct request receive = {0}, write = {0};
	union name unused = side->node->name;
	int err;

	CHECK_OK(fi_write(side->node->ep, side->out, LARGE, NULL, side->other, 0, latest_key,
			  &write));
	CHECK_OK(fi_trecv(side->node->ep, NULL, 0, NULL, outsider_addr, 0, 0, &receive));
	CHECK_OK(fi_tinject(side->node->ep, NULL, 0, outsider_addr, 0));
	SPIN_UNTIL(both_have_posted || (read_cq(side), false));
	CHECK_OK(remove_peer(side->node, outsider_addr));
	CHECK_EQ(outcome(side, &receive), FI_ECANCELED);
	both_have_posted = false;

	unused.in.sin_port = htons((uint16_t) (1 + round)); /* never dialled */
	insert_name(side->node, &unused);
	outsider_addr = insert_peer(side->node, outsider);
	err = outcome(side, &write);
	CHECK(!err || err == FI_EACCES, "a write to a closing region gave %d", err);
}

static void churn_regions(struct side *side, uint64_t round)
{
	struct request receive = {0};
	struct fid_mr *mr;

	CHECK_OK(fi_mr_reg(side->node->domain, side->exposed, LARGE, REMOTE_ACCESS, 0,
			   FIRST_KEY + round, 0, &mr, NULL));
	CHECK_OK(fi_trecv(side->node->ep, NULL, 0, NULL, outsider_addr, 0, 0, &receive));
	CHECK_OK(fi_tinject(side->node->ep, NULL, 0, outsider_addr, 0));
	both_have_posted = true;
	CHECK_EQ(outcome(side, &receive), FI_ECANCELED);

	CLOSE(mr);
	memset(side->exposed, BLANK, LARGE);
	latest_key = FIRST_KEY + round + 1;
}

static void *churn(void *argument)
{
	struct side *side = argument;

	for (uint64_t round = 0; round < scaled_count(ROUNDS); round++) {
		if (side->index)
			churn_regions(side, round);
		else
			churn_peers(side, round);
		swap_messages(side, round);
		CHECK(!side->index || bytes_are(side->exposed, LARGE, BLANK),
		      "a closed region was written");
	}
	finish(side);
	return NULL;
}

TEST(threads, exchange_messages_while_one_removes_peers_and_the_other_closes_regions)
{
	outsider = node_spawn(CONFIG());
	open_sides();
	outsider_addr = insert_peer(sides[0].node, outsider);
	latest_key = FIRST_KEY;
	run_sides(churn);
}

/* Each endpoint is the target of its own thread's additions, so two workers apply them. */
static void *add(void *argument)
{
	struct side *side = argument;
	const uint64_t ones[] = {1, 1};

	for (size_t i = 0; i < scaled_count(ADDITIONS); i++) {
		struct request aligned = {0}, straddling = {0};

		CHECK_OK(fi_atomic(side->node->ep, &ones[0], 1, NULL, side->self, 0, FIRST_KEY,
				   FI_UINT64, FI_SUM, &aligned));
		CHECK_OK(fi_atomic(side->node->ep, &ones[1], 1, NULL, side->self, 12, FIRST_KEY,
				   FI_UINT64, FI_SUM, &straddling));
		CHECK_EQ(outcome(side, &aligned), 0);
		CHECK_EQ(outcome(side, &straddling), 0);
	}
	return NULL;
}

TEST(threads, lose_no_atomic_update_through_two_endpoints)
{
	_Alignas(16) uint8_t memory[32] = {0};
	struct fid_mr *mr;
	uint64_t sum;

	open_sides();
	CHECK_OK(fi_mr_reg(sides[0].node->domain, memory, sizeof(memory), REMOTE_ACCESS, 0,
			   FIRST_KEY, 0, &mr, NULL));
	run_sides(add);
	CLOSE(mr);
	for (size_t offset = 0; offset <= 12; offset += 12) {
		memcpy(&sum, memory + offset, sizeof(sum));
		CHECK_EQ(sum, COUNT_OF(sides) * scaled_count(ADDITIONS));
	}
}

static void *swap_and_bridge(void *argument)
{
	struct side *side = argument;
	struct fid_ep *bridge = NULL;

	for (uint64_t round = 0; round < scaled_count(ROUNDS); round++) {
		if (side->index && round == scaled_count(ROUNDS) / 2) {
			CHECK_OK(fi_endpoint(side->node->domain, side->node->info, &bridge, NULL));
			CHECK_OK(fi_ep_bind(bridge, &sides[0].node->cq->fid, FI_TRANSMIT));
			CHECK_OK(fi_ep_bind(bridge, &sides[1].node->cq->fid, FI_RECV));
		}
		swap_messages(side, round);
	}
	finish(side);
	CLOSE(bridge);
	return NULL;
}

TEST(threads, go_on_while_an_endpoint_binds_the_cqs_of_both)
{
	open_sides();
	run_sides(swap_and_bridge);
}
