#include "bench/transfer.h"

void transfer_open(struct transfer *transfer, uint64_t caps, size_t slots)
{
	struct endpoint *endpoint = &transfer->endpoint;

	payload_open(&transfer->payload, slots);
	endpoint_join(endpoint, caps);
	transfer->next = endpoint->ranks[(team_rank + 1) % team_size];
	transfer->previous = endpoint->ranks[(team_rank + team_size - 1) % team_size];
	for (size_t i = 0; i < options.posted; i++)
		endpoint_park(endpoint, transfer->previous, TAG_BACKLOG + i, NULL, 0);
}

void transfer_close(struct transfer *transfer, bool received)
{
	endpoint_leave(&transfer->endpoint);
	if (received)
		payload_verify(&transfer->payload);
	payload_close(&transfer->payload);
}
