/* What fi_tide_srx_export and fi_tide_srx_peer_id refuse. test/peer has the rest. */
#include "contract/harness/fixture.h"

TEST(export, bad_arguments_are_refused)
{
	struct node *self = node_open(CONFIG(.srx = true)), *other = node_open(CONFIG());
	struct fid_peer_srx *srx;
	struct fid_peer_cq *cq;
	fi_addr_t id;

	CHECK_EQ(fi_tide_srx_export(self->srx, self->cq, 1, &srx, &cq), -FI_EBADFLAGS);
	CHECK_EQ(fi_tide_srx_export(self->ep, self->cq, 0, &srx, &cq), -FI_EINVAL);
	CHECK_EQ(fi_tide_srx_export(self->srx, other->cq, 0, &srx, &cq), -FI_EINVAL);
	CHECK_EQ(fi_tide_srx_export(self->srx, NULL, 0, &srx, &cq), -FI_EINVAL);
	CHECK_EQ(fi_tide_srx_export(self->srx, self->cq, 0, NULL, &cq), -FI_EINVAL);
	CHECK_EQ(fi_tide_srx_export(self->srx, self->cq, 0, &srx, NULL), -FI_EINVAL);

	CHECK_EQ(fi_tide_srx_peer_id(self->srx, 0, 0, &id), -FI_EINVAL);
	insert_peer(self, other);
	CHECK_EQ(fi_tide_srx_peer_id(self->srx, 0, 1, &id), -FI_EBADFLAGS);
	CHECK_EQ(fi_tide_srx_peer_id(self->srx, 0, 0, NULL), -FI_EINVAL);
}

TEST(export, needs_libfabric_2)
{
	struct node *self = node_open(CONFIG(.srx = true));
	bool offered = fi_version() >= FI_VERSION(2, 0);
	struct fid_peer_srx *srx = NULL;
	struct fid_peer_cq *cq = NULL;

	log_capture(self);
	CHECK_EQ(fi_tide_srx_export(self->srx, self->cq, 0, &srx, &cq),
		 offered ? 0 : -FI_EOPNOTSUPP);
	CHECK_EQ(log_warnings(self, "needs libfabric 2.0"), !offered);
	CHECK_EQ(srx && cq, offered);
	if (srx && cq) {
		CHECK_OK(fi_close((struct fid *) cq));
		CHECK_OK(fi_close((struct fid *) srx));
	}
}

static void expect_no_provider(struct fi_info *hints)
{
	struct fi_info *info;

	CHECK_EQ(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

TEST(export, tide_feeds_no_other_owner)
{
	struct node *self = node_open(CONFIG());
	struct fi_info *hints = hints_for(CONFIG());
	struct fid_ep *srx;
	struct fid_cq *cq;

	hints->domain_attr->caps = FI_PEER;
	expect_no_provider(hints);
	expect_no_provider(hints_for(CONFIG(.caps = FI_MSG | FI_PEER)));
	expect_no_provider(hints_for(CONFIG(.rx_flags = FI_PEER)));
	CHECK_EQ(
		fi_srx_context(self->domain, &(struct fi_rx_attr){.op_flags = FI_PEER}, &srx, NULL),
		-FI_EINVAL);
	CHECK_EQ(fi_cq_open(self->domain, &(struct fi_cq_attr){.flags = FI_PEER}, &cq, NULL),
		 -FI_EINVAL);
}
