/*
 * Receive queues on a device that cannot share one. Each pair takes a *bank* of the device's
 * buffers, and only banks that are taken are locked. Their completions still share one queue.
 */
#include <sys/mman.h>

#include "transport/verbs/qp.h"

#define BANK_BYTES (TIDE_VERBS_BANK * TIDE_VERBS_SEND_MAX)

static uint32_t first_index(const struct tide_verbs *verbs)
{
	return (uint32_t) (verbs->bank - verbs->device->banks) * TIDE_VERBS_BANK;
}

int tide_verbs_take_bank(struct tide_verbs *verbs)
{
	struct tide_verbs_device *device = verbs->device;

	assert(device->users <= device->bank_count);
	verbs->bank = device->banks;
	while (verbs->bank->mr)
		verbs->bank++;
	verbs->bank->mr = tide_verbs_register_own(
		device, tide_verbs_buffer(device, first_index(verbs)), BANK_BYTES);
	if (verbs->bank->mr)
		return 0;
	verbs->bank = NULL;
	return -errno;
}

int tide_verbs_fill_bank(struct tide_verbs *verbs)
{
	uint32_t indices[TIDE_VERBS_BANK];

	for (uint32_t i = 0; i < TIDE_VERBS_BANK; i++)
		indices[i] = first_index(verbs) + i;
	verbs->bank->qp = verbs->qp;
	return tide_verbs_post_buffers(verbs->device, indices, TIDE_VERBS_BANK);
}

void tide_verbs_return_bank(struct tide_verbs *verbs)
{
	struct tide_verbs_device *device = verbs->device;

	/* A completion that was left over would post its buffer a second time for the next pair. */
	tide_verbs_gather(device);
	tide_verbs_check_release(device, ibv_dereg_mr(verbs->bank->mr));
	madvise(tide_verbs_buffer(device, first_index(verbs)), BANK_BYTES, MADV_DONTNEED);
	*verbs->bank = (struct tide_verbs_bank){.mr = NULL};
}

int tide_verbs_post_to_banks(struct tide_verbs_device *device, struct ibv_recv_wr *requests,
			     size_t count)
{
	struct ibv_recv_wr *first = requests, *refused;
	int ret = 0;

	for (struct ibv_recv_wr *request = requests; request < requests + count; request++) {
		uint64_t number = request->wr_id / TIDE_VERBS_BANK;
		const struct tide_verbs_bank *bank = &device->banks[number];

		request->sg_list->lkey = bank->qp ? bank->mr->lkey : 0;
		if (request->next && request->next->wr_id / TIDE_VERBS_BANK == number)
			continue;
		request->next = NULL;
		if (bank->qp && ibv_post_recv(bank->qp, first, &refused))
			ret = -EIO;
		first = request + 1;
	}
	return ret;
}
