/* Long queues that are emptied from the wrong end. Each case reports the time for one entry. */
#include <stdlib.h>

#include "bench/cases.h"

#define MASKS 16
#define MASK_SHIFT 40

static void send_value(struct endpoint *endpoint, uint64_t value)
{
	endpoint_send(endpoint, endpoint->ranks[0], TAG_BACKLOG + value, &value, sizeof(value));
}

static void receive_value(struct endpoint *endpoint, uint64_t *values, uint64_t value)
{
	PERSIST(endpoint,
		fi_trecv(endpoint->ep, &values[value], sizeof(*values), NULL, endpoint->ranks[0],
			 TAG_BACKLOG + value, (value % MASKS + 1) << MASK_SHIFT, &values[value]));
	endpoint->receiving++;
}

/* Returns once the link to itself is up, and all that was sent on it has arrived. */
static void flush_link(struct endpoint *endpoint)
{
	endpoint_receive(endpoint, endpoint->ranks[0], TAG_ANSWER, NULL, 0);
	endpoint_send(endpoint, endpoint->ranks[0], TAG_ANSWER, endpoint, 0);
	endpoint_wait(endpoint, 0);
}

static void time_masks(bool receives_first)
{
	uint64_t *values = allocate(options.count * sizeof(*values));
	struct endpoint endpoint;
	uint64_t start;

	endpoint_join(&endpoint, 0);
	flush_link(&endpoint);
	start = now_ns();
	for (size_t i = 0; i < options.count; i++) {
		if (receives_first)
			receive_value(&endpoint, values, i);
		else
			send_value(&endpoint, i);
	}
	if (!receives_first)
		flush_link(&endpoint);
	for (size_t i = options.count; i--;) {
		if (receives_first)
			send_value(&endpoint, i);
		else
			receive_value(&endpoint, values, i);
		endpoint_progress(&endpoint);
	}
	endpoint_wait(&endpoint, options.count * sizeof(*values));
	team_report("ns", (double) (now_ns() - start) / (double) options.count);

	for (size_t i = 0; i < options.count; i++) {
		if (values[i] != i)
			die("a receive matched the wrong message");
	}
	endpoint_leave(&endpoint);
	free(values);
}

void case_masks(void)
{
	time_masks(true);
}

void case_late_masks(void)
{
	time_masks(false);
}

void case_cancel(void)
{
	uint64_t *values = allocate(options.count * sizeof(*values));
	struct endpoint endpoint;
	uint64_t start;

	endpoint_join(&endpoint, 0);
	start = now_ns();
	for (size_t i = 0; i < options.count; i++)
		receive_value(&endpoint, values, i);
	for (size_t i = options.count; i--;) {
		struct fi_cq_err_entry error = {0};

		CHECK(fi_cancel(&endpoint.ep->fid, &values[i]));
		if (fi_cq_readerr(endpoint.cq, &error, 0) != 1 || error.op_context != &values[i])
			die("a receive was not cancelled");
	}
	team_report("ns", (double) (now_ns() - start) / (double) options.count);
	endpoint_leave(&endpoint);
	free(values);
}
