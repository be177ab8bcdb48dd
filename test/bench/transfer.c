/* Messages and RMA between ranks. */
#include <rdma/fi_rma.h>

#include "bench/cases.h"
#include "bench/payload.h"

struct transfer {
	struct endpoint endpoint;
	struct payload payload;
	fi_addr_t next;
	fi_addr_t previous;
};

static void transfer_open(struct transfer *transfer, uint64_t caps, size_t slots)
{
	struct endpoint *endpoint = &transfer->endpoint;

	payload_open(&transfer->payload, slots);
	endpoint_join(endpoint, caps);
	transfer->next = endpoint->ranks[(team_rank + 1) % team_size];
	transfer->previous = endpoint->ranks[(team_rank + team_size - 1) % team_size];
	for (size_t i = 0; i < options.posted; i++)
		endpoint_park(endpoint, transfer->previous, TAG_BACKLOG + i, NULL, 0);
}

static void transfer_close(struct transfer *transfer, bool received)
{
	endpoint_leave(&transfer->endpoint);
	if (received)
		payload_verify(&transfer->payload);
	payload_close(&transfer->payload);
}

static inline void send_slice(struct transfer *transfer, uint64_t round)
{
	endpoint_send(&transfer->endpoint, transfer->next, TAG_DATA,
		      payload_slice(&transfer->payload, round), transfer->payload.size);
}

static inline void receive_into(struct transfer *transfer, size_t slot)
{
	endpoint_receive(&transfer->endpoint, transfer->previous, TAG_DATA,
			 payload_buffer(&transfer->payload, slot), transfer->payload.size);
}

static void sample_window(const struct payload *payload, uint64_t round)
{
	for (size_t slot = 0; slot < payload->slots; slot++)
		payload_sample(payload, slot, round);
}

/* Each rank checks and posts while its own message travels. */
static void send_first(void *context, uint64_t rounds)
{
	struct transfer *transfer = context;
	struct payload *payload = &transfer->payload;

	for (; rounds; rounds--, payload->round++) {
		send_slice(transfer, payload->round);
		if (payload->round)
			payload_sample(payload, 0, payload->round - 1);
		receive_into(transfer, 0);
		endpoint_wait(&transfer->endpoint, payload->size);
	}
}

static void receive_first(void *context, uint64_t rounds)
{
	struct transfer *transfer = context;
	struct payload *payload = &transfer->payload;

	for (; rounds; rounds--, payload->round++) {
		receive_into(transfer, 0);
		endpoint_wait(&transfer->endpoint, payload->size);
		send_slice(transfer, payload->round);
		payload_sample(payload, 0, payload->round);
	}
	endpoint_wait(&transfer->endpoint, 0);
}

/* Half a round trip. */
void case_latency(void)
{
	struct transfer transfer;

	transfer_open(&transfer, 0, 1);
	idle_peers_open(&transfer.endpoint);
	team_time(team_rank ? receive_first : send_first, &transfer, 2);
	transfer_close(&transfer, true);
	idle_peers_close();
}

/* One step in which every rank passes a message to the next. */
void case_ring(void)
{
	struct transfer transfer;

	transfer_open(&transfer, 0, 1);
	team_time(send_first, &transfer, 1);
	transfer_close(&transfer, true);
}

static void send_windows(void *context, uint64_t rounds)
{
	struct transfer *transfer = context;
	struct payload *payload = &transfer->payload;

	for (; rounds; rounds--, payload->round++) {
		for (size_t slot = 0; slot < payload->slots; slot++)
			send_slice(transfer, payload->round);
		endpoint_receive(&transfer->endpoint, transfer->next, TAG_ANSWER, NULL, 0);
		endpoint_wait(&transfer->endpoint, 0);
	}
}

static void receive_windows(void *context, uint64_t rounds)
{
	struct transfer *transfer = context;
	struct payload *payload = &transfer->payload;

	for (; rounds; rounds--, payload->round++) {
		for (size_t slot = 0; slot < payload->slots; slot++)
			receive_into(transfer, slot);
		endpoint_wait(&transfer->endpoint, payload->slots * payload->size);
		endpoint_send(&transfer->endpoint, transfer->previous, TAG_ANSWER, payload->pattern,
			      0);
		sample_window(payload, payload->round);
	}
}

/* One message of a stream in which each window is answered before the next. */
void case_stream(void)
{
	struct transfer transfer;

	transfer_open(&transfer, 0, options.window);
	team_time(team_rank ? receive_windows : send_windows, &transfer, options.window);
	transfer_close(&transfer, team_rank);
}

/* The sender waits outside libfabric, so the provider has to send the window's end by itself. */
static void send_bursts(void *context, uint64_t rounds)
{
	struct transfer *transfer = context;
	struct payload *payload = &transfer->payload;

	for (; rounds; rounds--, payload->round++) {
		endpoint_progress(&transfer->endpoint);
		for (size_t slot = 0; slot < payload->slots; slot++)
			send_slice(transfer, payload->round);
		while (team_cards[1].line <= payload->round)
			continue;
	}
	endpoint_wait(&transfer->endpoint, 0);
}

static void receive_bursts(void *context, uint64_t rounds)
{
	struct transfer *transfer = context;
	struct payload *payload = &transfer->payload;

	for (; rounds; rounds--, payload->round++) {
		for (size_t slot = 0; slot < payload->slots; slot++)
			receive_into(transfer, slot);
		endpoint_wait(&transfer->endpoint, payload->slots * payload->size);
		sample_window(payload, payload->round);
		team_cards[1].line = payload->round + 1;
	}
}

void case_burst(void)
{
	struct transfer transfer;

	transfer_open(&transfer, 0, options.window);
	team_time(team_rank ? receive_bursts : send_bursts, &transfer, 1);
	transfer_close(&transfer, team_rank);
}

/* Both ranks lay their payloads out alike, so a local pointer also names the peer's bytes. */
static void access_windows(struct transfer *transfer, uint64_t rounds, bool writing)
{
	struct payload *payload = &transfer->payload;
	struct endpoint *endpoint = &transfer->endpoint;
	struct iovec local = {.iov_len = payload->size};
	struct fi_rma_iov remote = {.len = payload->size, .key = team_cards[1].key};
	const struct fi_msg_rma message = {
		.msg_iov = &local,
		.iov_count = 1,
		.addr = transfer->next,
		.rma_iov = &remote,
		.rma_iov_count = 1,
		.context = endpoint,
	};

	for (; rounds; rounds--, payload->round++) {
		for (size_t slot = 0; slot < payload->slots; slot++) {
			uint8_t *from = payload_slice(payload, payload->round);
			uint8_t *to = payload_buffer(payload, slot);

			local.iov_base = writing ? from : to;
			remote.addr = team_cards[1].address +
				      (uint64_t) ((writing ? to : from) - payload->pattern);
			if (writing)
				PERSIST(endpoint,
					fi_writemsg(endpoint->ep, &message,
						    FI_COMPLETION | FI_DELIVERY_COMPLETE));
			else
				PERSIST(endpoint,
					fi_readmsg(endpoint->ep, &message, FI_COMPLETION));
			endpoint->sending++;
		}
		endpoint_wait(endpoint, 0);
		if (!writing)
			sample_window(payload, payload->round);
	}
}

static void write_windows(void *context, uint64_t rounds)
{
	access_windows(context, rounds, true);
}

static void read_windows(void *context, uint64_t rounds)
{
	access_windows(context, rounds, false);
}

/* The target goes straight on to the barrier, where it drives progress. */
static void be_target(void *context, uint64_t rounds)
{
	((struct transfer *) context)->payload.round += rounds;
}

/* One access, until the initiator knows that the data has arrived. */
static void time_access(bool writing)
{
	struct card *card = &team_cards[team_rank];
	struct transfer transfer;
	struct payload *payload = &transfer.payload;
	struct fid_mr *region;

	transfer_open(&transfer, FI_RMA, options.window);
	CHECK(fi_mr_reg(transfer.endpoint.domain, payload->pattern, payload->extent,
			FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &region, NULL));
	card->key = fi_mr_key(region);
	if (transfer.endpoint.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR)
		card->address = (uintptr_t) payload->pattern;

	if (team_rank)
		team_time(be_target, &transfer, options.window);
	else
		team_time(writing ? write_windows : read_windows, &transfer, options.window);
	CHECK(fi_close(&region->fid));
	transfer_close(&transfer, writing == (team_rank == 1));
}

void case_write(void)
{
	time_access(true);
}

void case_read(void)
{
	time_access(false);
}
