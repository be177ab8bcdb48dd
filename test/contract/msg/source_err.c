/* FI_SOURCE_ERR for the CQ data of writes and atomics. av/sources.c covers messages. */
#include <string.h>

#include "contract/harness/fixture.h"

#define DATA 0x1234567890abcdefULL

static const struct completion *write_data(struct node *writer, struct region *region, size_t size,
					   int err)
{
	const struct completion *got;

	expect_done(post_write(writer, XFER(.size = size, .seed = size, .key = region->key,
					    .data = DATA, .flags = FI_REMOTE_CQ_DATA)));
	got = expect_stray(region->node, err);
	CHECK_EQ(got->entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	CHECK_TRUE(got->entry.len == size && got->entry.data == DATA);
	CHECK_TRUE(payload_matches(region->bytes, size, size));
	return got;
}

static void expect_sender(const struct completion *got, const struct node *sender)
{
	CHECK_EQ(got->entry.err_data_size, sender->name_size);
	CHECK_OK(memcmp(&got->sender, &sender->name, sender->name_size));
}

TEST(source_err, A4_a_write_with_data_carries_the_address_while_its_peer_is_not_in_the_av)
{
	struct node *self = node_open(CONFIG(.caps = DEFAULT_CAPS | FI_SOURCE_ERR));
	struct region *region = region_open(self, LARGE, REMOTE_ACCESS, 1);
	struct node *peer = node_spawn(CONFIG());

	insert_peer(peer, self);
	for (size_t size = SMALL; size <= LARGE; size *= LARGE / SMALL) {
		const struct completion *got = write_data(peer, region, size, FI_EADDRNOTAVAIL);

		expect_sender(got, peer);
		CHECK_EQ(insert_name(self, &got->sender), 0);
		CHECK_EQ(write_data(peer, region, size, 0)->source, 0);
		CHECK_OK(remove_peer(self, 0));
	}
	expect_done(post_write(
		peer, XFER(.size = SMALL, .key = region->key, .flags = FI_DELIVERY_COMPLETE)));
	expect_quiet(self);
}

TEST(source_err, A4_so_does_an_atomic_with_data)
{
	struct node *self = node_open(CONFIG(.caps = DEFAULT_CAPS | FI_SOURCE_ERR));
	struct region *region = region_open(self, SMALL, REMOTE_ACCESS, 1);
	struct node *peer = node_spawn(CONFIG());
	const struct completion *got;

	insert_peer(peer, self);
	expect_done(post_fetch_add(peer, XFER(.size = sizeof(uint64_t), .key = region->key,
					      .flags = FI_REMOTE_CQ_DATA)));
	got = expect_stray(self, FI_EADDRNOTAVAIL);
	CHECK_EQ(got->entry.flags, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	expect_sender(got, peer);
}

TEST(source_err, A4_without_it_a_write_from_an_unknown_peer_has_no_source)
{
	struct node *self = node_open(CONFIG()), *peer = node_spawn(CONFIG());

	insert_peer(peer, self);
	CHECK_EQ(write_data(peer, region_open(self, SMALL, REMOTE_ACCESS, 1), SMALL, 0)->source,
		 FI_ADDR_NOTAVAIL);
}
