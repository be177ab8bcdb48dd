/* RMA and atomics, from rank 0 to rank 1. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "bench/cases.h"
#include "bench/transfer.h"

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
			payload_sample_window(payload);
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

/* Each rank's payload becomes a region, which its card describes. */
static struct fid_mr *expose_payload(struct transfer *transfer)
{
	struct card *card = &team_cards[team_rank];
	struct payload *payload = &transfer->payload;
	struct fid_mr *region;

	CHECK(fi_mr_reg(transfer->endpoint.domain, payload->pattern, payload->extent,
			FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &region, NULL));
	card->key = fi_mr_key(region);
	if (transfer->endpoint.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR)
		card->address = (uintptr_t) payload->pattern;
	return region;
}

/* One access, until the initiator knows that the data has arrived. */
static void time_access(bool writing)
{
	struct transfer transfer;
	struct fid_mr *region;

	transfer_open(&transfer, FI_RMA, options.window);
	region = expose_payload(&transfer);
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

/* The sum is the first word of the target's receive buffer, which starts at 0. */
static void fetch_and_add(void *context, uint64_t rounds)
{
	struct transfer *transfer = context;
	struct payload *payload = &transfer->payload;
	struct endpoint *endpoint = &transfer->endpoint;
	uint64_t address = team_cards[1].address + (uint64_t) (payload->buffers - payload->pattern);
	const uint64_t one = 1;
	uint64_t fetched = UINT64_MAX;

	for (; rounds; rounds--, payload->round++) {
		PERSIST(endpoint,
			fi_fetch_atomic(endpoint->ep, &one, 1, NULL, &fetched, NULL, transfer->next,
					address, team_cards[1].key, FI_UINT64, FI_SUM, endpoint));
		endpoint->sending++;
		endpoint_wait(endpoint, 0);
		if (fetched != payload->round)
			die("a fetch-and-add gave the wrong value");
	}
}

void case_fetch_add(void)
{
	struct transfer transfer;
	struct fid_mr *region;

	transfer_open(&transfer, FI_ATOMIC, 1);
	region = expose_payload(&transfer);
	team_time(team_rank ? be_target : fetch_and_add, &transfer, 1);
	CHECK(fi_close(&region->fid));
	transfer_close(&transfer, false);
}
