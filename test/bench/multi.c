/* A stream of untagged messages into FI_MULTI_RECV buffers, as MPICH and Mercury receive them. */
#include <stdlib.h>

#include "bench/cases.h"
#include "bench/transfer.h"

#define BUFFERS 2
#define MESSAGES_PER_BUFFER 1024
#define BATCH 16

static void post_buffer(struct transfer *transfer, void *buffer)
{
	struct iovec iov = {buffer, MESSAGES_PER_BUFFER * options.size};
	const struct fi_msg message = {
		.msg_iov = &iov, .iov_count = 1, .addr = FI_ADDR_UNSPEC, .context = buffer};

	PERSIST(&transfer->endpoint,
		fi_recvmsg(transfer->endpoint.ep, &message, FI_MULTI_RECV | FI_COMPLETION));
}

static void send_windows(void *context, uint64_t rounds)
{
	struct transfer *transfer = context;
	struct endpoint *endpoint = &transfer->endpoint;
	struct payload *payload = &transfer->payload;

	for (; rounds; rounds--, payload->round++) {
		for (size_t i = 0; i < options.window; i++)
			PERSIST(endpoint,
				fi_inject(endpoint->ep, payload_slice(payload, payload->round),
					  payload->size, transfer->next));
		endpoint_receive(endpoint, transfer->next, TAG_ANSWER, NULL, 0);
		endpoint_wait(endpoint, 0);
	}
}

/* Reads the CQ once, and returns how many messages came. */
static size_t take_messages(struct transfer *transfer)
{
	const struct payload *payload = &transfer->payload;
	struct fi_cq_tagged_entry entries[BATCH];
	ssize_t count = fi_cq_read(transfer->endpoint.cq, entries, BATCH);
	size_t messages = 0;

	if (count != -FI_EAGAIN)
		endpoint_check(count, "fi_cq_read");
	for (const struct fi_cq_tagged_entry *entry = entries; entry < entries + count; entry++) {
		/* A buffer's release may come with its last message, or by itself. */
		if (entry->flags & FI_RECV) {
			if (entry->len != payload->size)
				die("a message arrived with the wrong length");
			payload_sample_at(payload, entry->buf, payload->round);
			messages++;
		}
		if (entry->flags & FI_MULTI_RECV)
			post_buffer(transfer, entry->op_context);
	}
	return messages;
}

static void receive_windows(void *context, uint64_t rounds)
{
	struct transfer *transfer = context;
	struct payload *payload = &transfer->payload;

	for (; rounds; rounds--, payload->round++) {
		for (size_t left = options.window; left;)
			left -= take_messages(transfer);
		endpoint_send(&transfer->endpoint, transfer->previous, TAG_ANSWER, payload->pattern,
			      0);
	}
}

void case_multi(void)
{
	size_t room = MESSAGES_PER_BUFFER * options.size;
	uint8_t *buffers = allocate(BUFFERS * room);
	struct transfer transfer;

	transfer_open(&transfer, FI_MSG | FI_MULTI_RECV, 1);
	if (!options.size || options.size > transfer.endpoint.inject_size)
		die("this case needs messages of 1 to %zu bytes", transfer.endpoint.inject_size);
	for (size_t i = 0; team_rank && i < BUFFERS; i++)
		post_buffer(&transfer, buffers + i * room);
	team_time(team_rank ? receive_windows : send_windows, &transfer, options.window);
	transfer_close(&transfer, false);
	free(buffers);
}
