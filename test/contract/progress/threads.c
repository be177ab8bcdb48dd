/* Many threads that insert, remove, send, receive and read CQs at once. */
#include <pthread.h>

#include "contract/harness/fixture.h"

#define THREADS 6
#define ROUNDS 150
#define ECHO_MAX (100 * KIB)
#define KEY 1

/* Any thread may read a request's completion. */
struct request {
	atomic_int completions;
	int err;
};

struct worker {
	pthread_t thread;
	struct node *node;
	const struct node *steady, *churned;
	uint64_t random;
	bool blocks;
	uint8_t out[ECHO_MAX], in[ECHO_MAX];
};

static atomic_uint finished;

/* Sends each message back to its sender; the tag is the payload's seed. */
static void echo_step(struct node *node, void *argument)
{
	const atomic_bool *stop = *(atomic_bool **) argument;

	while (!*stop) {
		struct op *receive =
			post_recv(node, XFER(.addr = ANY, .ignore = UINT64_MAX, .size = ECHO_MAX));
		const struct fi_cq_err_entry *got = &receive->result.entry;

		for (uint64_t since_ms = now_ms(); !receive->done && !*stop; drive())
			relax(since_ms);
		if (!receive->done)
			return;
		if (got->err != FI_ECONNRESET) {
			expect_payload(receive, got->len, got->tag);
			post_send(node, XFER(.addr = receive->result.source, .tag = got->tag,
					     .seed = got->tag, .size = got->len));
		}
		op_free(receive);
	}
}

static void read_cq(const struct worker *worker, bool blocks)
{
	struct fid_cq *cq = worker->node->cq;
	struct fi_cq_err_entry entry = {0};
	ssize_t count = blocks ? fi_cq_sread(cq, &entry, 1, NULL, 1) : fi_cq_read(cq, &entry, 1);
	struct request *request;

	if (count == -FI_EAVAIL)
		count = fi_cq_readerr(cq, &entry, 0);
	if (count == -FI_EAGAIN)
		return;
	CHECK_EQ(count, 1);
	request = entry.op_context;
	request->err = entry.err;
	CHECK(!request->completions++, "an operation completed twice");
}

/* Posts a receive, a send and a read, and drops its reference to the peer early or late. */
static void take_turn(struct worker *worker, const struct node *peer, bool removes_early)
{
	const uint64_t tag = random_next(&worker->random);
	const size_t size = tag % 8 ? tag % KIB : ECHO_MAX;
	fi_addr_t addr = insert_peer(worker->node, peer);
	struct fid_ep *ep = worker->node->ep;
	struct request requests[3] = {0};
	uint64_t word = 0;

	payload_fill(worker->out, size, tag);
	CHECK_OK(fi_trecv(worker->node->rx, worker->in, size, NULL, addr, tag, 0, &requests[0]));
	CHECK_OK(fi_tsend(ep, worker->out, size, NULL, addr, tag, &requests[1]));
	CHECK_OK(fi_read(ep, &word, sizeof(word), NULL, addr, 0, KEY, &requests[2]));
	if (removes_early) {
		for (size_t reads = random_below(&worker->random, 20); reads; reads--)
			read_cq(worker, false);
		CHECK_OK(remove_peer(worker->node, addr));
	}
	for (size_t i = 0; i < COUNT_OF(requests); i++) {
		check_case("request %zu of %zu bytes, %s peer, removed %s", i, size,
			   peer == worker->steady ? "steady" : "churned",
			   removes_early ? "early" : "late");
		SPIN_UNTIL(requests[i].completions ||
			   (read_cq(worker, worker->blocks), requests[i].completions));
		CHECK_EQ(requests[i].err, removes_early && requests[i].err ? FI_ECANCELED : 0);
	}
	CHECK_TRUE(requests[0].err || payload_matches(worker->in, size, tag));
	CHECK_TRUE(requests[2].err || bytes_are(&word, sizeof(word), BLANK));
	if (!removes_early)
		CHECK_OK(remove_peer(worker->node, addr));
}

static void *work(void *argument)
{
	struct worker *worker = argument;

	for (size_t round = 0; round < scaled_count(ROUNDS); round++) {
		take_turn(worker, worker->steady, false);
		take_turn(worker, worker->churned, random_below(&worker->random, 4));
	}
	/* A shared context's cancellations come to the first CQ, whichever thread waits for them.
	 */
	finished++;
	for (uint64_t since_ms = now_ms(); finished < THREADS; relax(since_ms)) {
		check_others();
		read_cq(worker, worker->blocks);
	}
	return NULL;
}

/* The threads share `endpoints` endpoints, each with its own CQ, and all of them one AV. */
static void run_workers(struct config config, size_t endpoints)
{
	static struct worker workers[THREADS];
	struct node *echoes[] = {node_spawn(CONFIG()), node_spawn(CONFIG()), node_spawn(CONFIG())};
	atomic_bool *stop = shared_alloc(sizeof(*stop));

	for (size_t i = 0; i < THREADS; i++) {
		workers[i].node = i < endpoints ? node_open(config) : workers[i % endpoints].node;
		workers[i].steady = echoes[0];
		workers[i].churned = echoes[1 + i % 2];
		workers[i].random = random_next(&(uint64_t){i});
		workers[i].blocks = config.wait && i % 2;
		node_hold(workers[i].node, true);
		config.beside = workers[0].node;
		for (size_t e = 0; e < COUNT_OF(echoes); e++)
			insert_peer(echoes[e], workers[i].node);
	}
	insert_peer(workers[0].node, echoes[0]);
	for (size_t e = 0; e < COUNT_OF(echoes); e++) {
		region_open(echoes[e], SMALL, REMOTE_ACCESS, KEY);
		node_start(echoes[e], echo_step, &stop, sizeof(stop));
	}

	for (size_t i = 0; i < THREADS; i++)
		CHECK_OK(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	for (size_t i = 0; i < THREADS; i++)
		CHECK_OK(pthread_join(workers[i].thread, NULL));
	check_others();
	*stop = true;
	for (size_t e = 0; e < COUNT_OF(echoes); e++)
		node_finish(echoes[e], NULL, 0);
}

TEST(threads, share_one_endpoint)
{
	run_workers(CONFIG(.threading = FI_THREAD_SAFE), 1);
}

TEST(threads, share_a_receive_context_and_block_beside_those_that_poll)
{
	run_workers(CONFIG(.threading = FI_THREAD_SAFE, .srx = true, .wait = FI_WAIT_UNSPEC), 3);
}

TEST(threads, share_endpoints_with_automatic_progress)
{
	run_workers(CONFIG(.threading = FI_THREAD_SAFE, .progress = FI_PROGRESS_AUTO,
			   .wait = FI_WAIT_FD),
		    3);
}

TEST(threads, each_have_an_endpoint_and_a_cq_and_share_the_av)
{
	run_workers(CONFIG(.threading = FI_THREAD_COMPLETION), THREADS);
}
