/* X1, X3 and X4: the extension's tables, and libfabric's own structures in older layouts. */
#include <string.h>

#include <rdma/fi_collective.h>

#include "contract/harness/fixture.h"

/* How far past its end a newer libfabric's wrappers may call into a table. */
#define SPARE_SLOTS 16

typedef ssize_t slot_fn(void);

/* Each table is its size, followed by function pointers. */
static slot_fn *slot_at(const void *table, size_t offset)
{
	slot_fn *slot;

	memcpy(&slot, (const char *) table + offset, sizeof(slot));
	CHECK(slot, "the slot at %zu is empty", offset);
	return slot;
}

static void expect_filled(const char *name, const void *table, size_t size_min, size_t spare)
{
	size_t size;

	check_case("%s", name);
	CHECK_TRUE(table);
	memcpy(&size, table, sizeof(size));
	CHECK_TRUE(size >= size_min);
	for (size_t offset = sizeof(size_t); offset < size; offset += sizeof(slot_fn *))
		slot_at(table, offset);
	for (size_t i = 0; i < spare; i++)
		CHECK_EQ(slot_at(table, size + i * sizeof(slot_fn *))(), -FI_ENOSYS);
}

#define FILLED(table) expect_filled(#table, table, sizeof(size_t) + sizeof(slot_fn *), SPARE_SLOTS)
#define OBJECT_FILLED(object) (FILLED((object)->fid.ops), FILLED((object)->ops))

TEST(abi, X3_every_table_has_no_empty_slot_and_spare_ones_that_refuse)
{
	struct node *self = node_open(CONFIG(.srx = true, .counters = true));
	struct fid_ep *endpoints[] = {self->ep, self->srx};

	OBJECT_FILLED(self->fabric);
	OBJECT_FILLED(self->domain);
	OBJECT_FILLED(self->av);
	OBJECT_FILLED(self->cq);
	OBJECT_FILLED(self->eq);
	OBJECT_FILLED(self->tx_counter);
	FILLED(self->domain->mr);
	FILLED(region_open(self, SMALL, REMOTE_ACCESS, 1)->mr->fid.ops);
	for (size_t i = 0; i < COUNT_OF(endpoints); i++) {
		expect_filled("the extension", fi_tide_ops_of(&endpoints[i]->fid, 0),
			      sizeof(struct fi_tide_ops), 0);
		OBJECT_FILLED(endpoints[i]);
		FILLED(endpoints[i]->cm);
		FILLED(endpoints[i]->msg);
		FILLED(endpoints[i]->tagged);
		FILLED(endpoints[i]->rma);
		FILLED(endpoints[i]->atomic);
		FILLED(endpoints[i]->collective);
	}
}

TEST(abi, the_protocol_number_is_the_published_one)
{
	CHECK_EQ(FI_TIDE_PROTOCOL, 0x800071de);
	CHECK_EQ(node_open(CONFIG())->info->ep_attr->protocol, FI_TIDE_PROTOCOL);
}

TEST(abi, a_call_that_tide_does_not_offer_is_refused)
{
	struct node *self = node_open(CONFIG());
	struct fid_av_set *set;
	struct fid_mc *group;

	CHECK_EQ(fi_barrier(self->ep, 0, NULL), -FI_ENOSYS);
	CHECK_EQ(fi_join(self->ep, &self->name, 0, &group, NULL), -FI_ENOSYS);
	CHECK_EQ(fi_av_set(self->av, &(struct fi_av_set_attr){0}, &set, NULL), -FI_ENOSYS);
	CHECK_EQ(fi_control(&self->av->fid, FI_ENABLE, NULL), -FI_ENOSYS);
}

static void expect_no_extension(struct fid_ep *ep)
{
	struct fi_tide_purged purged = {1, 1, 1, 1};
	struct fid *snapshot;
	uint64_t value;

	CHECK_EQ(fi_tide_srx_remove_peer(ep, 0, 0, &purged), -FI_ENOSYS);
	CHECK_TRUE(bytes_are(&purged, sizeof(purged), 0));
	CHECK_EQ(fi_tide_peer_query(ep, 0, 0, &snapshot), -FI_ENOSYS);
	CHECK_EQ(fi_tide_peer_get(&ep->fid, FI_TIDE_PEER_STATE, &value), -FI_ENOSYS);
	CHECK_EQ(fi_tide_peer_query_name(ep, NULL, 0, 0, &snapshot), -FI_ENOSYS);
	CHECK_EQ(fi_tide_peer_name(&ep->fid, NULL, NULL), -FI_ENOSYS);
	CHECK_EQ(fi_tide_peer_list(ep, 0, &snapshot, NULL), -FI_ENOSYS);
	CHECK_EQ(fi_tide_peer_at(&ep->fid, 0, &snapshot), -FI_ENOSYS);
	CHECK_EQ(fi_tide_peer_reset(ep, 0, 0), -FI_ENOSYS);
	CHECK_EQ(fi_tide_notices(ep, 1, 0), -FI_ENOSYS);
	CHECK_EQ(fi_tide_peer_remove_if_down(ep, 0, 1, 0), -FI_ENOSYS);
	CHECK_EQ(fi_tide_srx_export(ep, NULL, 0, NULL, NULL), -FI_ENOSYS);
	CHECK_EQ(fi_tide_srx_peer_id(ep, 0, 0, &value), -FI_ENOSYS);
}

TEST(abi, X3_another_providers_object_has_no_extension)
{
	setting("FI_PROVIDER", "tcp");
	expect_no_extension(node_open(CONFIG(.caps = FI_MSG))->ep);
}

static struct fi_tide_ops older_ops;

static int open_older_ops(struct fid *fid, const char *name, uint64_t flags, void **ops,
			  void *context)
{
	(void) fid, (void) name, (void) flags, (void) context;
	*ops = &older_ops;
	return 0;
}

TEST(abi, X3_a_call_beyond_an_older_table_is_not_made)
{
	struct node *self = node_open(CONFIG());
	struct fi_ops ops = {.size = sizeof(ops), .ops_open = open_older_ops};
	void *unknown;

	CHECK_EQ(fi_open_ops(&self->ep->fid, "another", 0, &unknown, NULL), -FI_ENOSYS);
	older_ops.size = offsetof(struct fi_tide_ops, srx_remove_peer);
	expect_no_extension(&(struct fid_ep){.fid.ops = &ops});
}

TEST(abi, an_object_of_the_wrong_class_is_refused)
{
	struct node *self = node_open(CONFIG(.srx = true));
	uint64_t value;

	insert_peer(self, self);
	CHECK_TRUE(fi_tide_srx_remove_peer((struct fid_ep *) self->cq, 0, 0, NULL) < 0);
	CHECK_TRUE(fi_tide_peer_reset(self->srx, 0, 0) < 0);
	CHECK_TRUE(fi_tide_peer_get(&self->ep->fid, FI_TIDE_PEER_STATE, &value) < 0);
	CHECK_EQ(fi_tide_srx_remove_peer(self->srx, 0, 1, NULL), -FI_EBADFLAGS);
}

TEST(abi, X1_a_snapshot_is_the_providers_own_and_outlives_the_endpoint)
{
	struct pair pair = pair_apart(CONFIG());
	struct fid *snapshots[2] = {NULL};
	uint64_t sent = 0;

	for (size_t i = 0; i < COUNT_OF(snapshots); i++) {
		CHECK_OK(fi_tide_peer_query(pair.self->ep, 0, 0, &snapshots[i]));
		exchange(pair.self, 0, pair.peer, SMALL);
	}
	node_close(pair.self);
	for (size_t i = 0; i < COUNT_OF(snapshots); i++) {
		CHECK_TRUE(snapshots[i]);
		CHECK_OK(fi_tide_peer_get(snapshots[i], FI_TIDE_PEER_TX_MESSAGES, &sent));
		CHECK_EQ(sent, i + 1);
		CHECK_OK(fi_close(snapshots[i]));
	}
}

TEST(abi, X2_a_newer_headers_structure_gets_only_the_known_fields)
{
	struct node *self = node_open(CONFIG());
	const struct fi_tide_ops *ops = fi_tide_ops_of(&self->ep->fid, 0);
	struct {
		struct fi_tide_purged known;
		uint64_t newer;
	} purged = {.newer = 7};

	CHECK_TRUE(ops);
	post_recv(self, XFER(.addr = insert_peer(self, self)));
	CHECK_OK(ops->srx_remove_peer(&self->ep->fid, 0, 0, &purged.known, FI_TIDE_REVISION + 1));
	CHECK_TRUE(purged.known.posted == 1 && purged.newer == 7);
}

/* Reads an error entry into a structure of `size` bytes; what follows must stay as it was. */
static void expect_error_entry_fits(uint32_t version, size_t size)
{
	struct node *self = node_open(CONFIG(.version = version));
	struct op *posted = post_recv(self, XFER(.addr = ANY));
	struct fi_cq_err_entry entries[2];

	memset(entries, BLANK, sizeof(entries));
	memset(entries, 0, size);
	CHECK_OK(op_cancel(posted));
	CHECK_EQ(fi_cq_readerr(self->cq, entries, 0), 1);
	CHECK_TRUE(entries->op_context == posted && entries->err == FI_ECANCELED);
	CHECK_TRUE(bytes_are((char *) entries + size, sizeof(entries) - size, BLANK));
}

TEST(abi, X4_an_error_entry_is_written_in_the_versions_layout)
{
	const size_t oldest = offsetof(struct fi_cq_err_entry, err_data_size) + sizeof(size_t);

	expect_error_entry_fits(FI_VERSION(1, 5), oldest);
	expect_error_entry_fits(fi_version(), oldest);
}

TEST(abi, X4_a_regions_attributes_are_read_in_the_versions_layout)
{
	const size_t size = offsetof(struct fi_mr_attr, iface);
	struct node *self = node_open(CONFIG(.version = FI_VERSION(1, 5)));
	char bytes[SMALL];
	struct iovec iov = {bytes, sizeof(bytes)};
	struct fi_mr_attr attr = {.mr_iov = &iov, .iov_count = 1, .access = REMOTE_ACCESS};
	struct fid_mr *mr;

	memset((char *) &attr + size, BLANK, sizeof(attr) - size);
	CHECK_OK(fi_mr_regattr(self->domain, &attr, 0, &mr));
	CLOSE(mr);
}
