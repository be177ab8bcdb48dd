/* Tagged messages between ranks. */
#include "bench/cases.h"
#include "bench/transfer.h"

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

/* Writes every word of the message, as a program that has just computed it would. */
static void send_fresh(struct transfer *transfer)
{
	struct payload *payload = &transfer->payload;

	memset(payload->pattern, (int) (payload->round % UINT8_MAX), payload->size);
	endpoint_send(&transfer->endpoint, transfer->next, TAG_DATA, payload->pattern,
		      payload->size);
}

/* Reads every word of the message, as a program that uses it would. */
static void receive_fresh(struct transfer *transfer)
{
	const struct payload *payload = &transfer->payload;
	const uint8_t *got = payload_buffer(payload, 0);

	receive_into(transfer, 0);
	endpoint_wait(&transfer->endpoint, payload->size);
	if (payload->size &&
	    (got[0] != payload->round % UINT8_MAX || memcmp(got, got + 1, payload->size - 1) != 0))
		die("a message arrived with the wrong bytes");
}

static void bounce_fresh(void *context, uint64_t rounds)
{
	struct transfer *transfer = context;

	for (; rounds; rounds--, transfer->payload.round++) {
		if (team_rank)
			receive_fresh(transfer);
		send_fresh(transfer);
		if (!team_rank)
			receive_fresh(transfer);
	}
	endpoint_wait(&transfer->endpoint, 0);
}

void case_fresh(void)
{
	struct transfer transfer;

	transfer_open(&transfer, 0, 1);
	team_time(bounce_fresh, &transfer, 2);
	transfer_close(&transfer, false);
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
		payload_sample_window(payload);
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

static void send_early(void *context, uint64_t rounds)
{
	struct transfer *transfer = context;
	struct payload *payload = &transfer->payload;

	for (; rounds; rounds--, payload->round++) {
		for (size_t slot = 0; slot < payload->slots; slot++)
			send_slice(transfer, payload->round);
		endpoint_send(&transfer->endpoint, transfer->next, TAG_WINDOW_SENT,
			      payload->pattern, 0);
		endpoint_receive(&transfer->endpoint, transfer->next, TAG_ANSWER, NULL, 0);
		endpoint_wait(&transfer->endpoint, 0);
	}
}

/* Messages keep their order, so once the marker has come, the whole window has. */
static void receive_late(void *context, uint64_t rounds)
{
	struct transfer *transfer = context;

	while (rounds--) {
		endpoint_receive(&transfer->endpoint, transfer->previous, TAG_WINDOW_SENT, NULL, 0);
		endpoint_wait(&transfer->endpoint, 0);
		receive_windows(transfer, 1);
	}
}

void case_late(void)
{
	struct transfer transfer;

	transfer_open(&transfer, 0, options.window);
	team_time(team_rank ? receive_late : send_early, &transfer, options.window);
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
		while (team_cards[1].rounds_done <= payload->round)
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
		payload_sample_window(payload);
		team_cards[1].rounds_done = payload->round + 1;
	}
}

void case_burst(void)
{
	struct transfer transfer;

	transfer_open(&transfer, 0, options.window);
	team_time(team_rank ? receive_bursts : send_bursts, &transfer, 1);
	transfer_close(&transfer, team_rank);
}
