#include "owner.h"

#include <string.h>

static void choose_tide(struct fi_info *hints)
{
	hints->fabric_attr->prov_name = strdup("tide");
}

struct node *owner_node(struct config config)
{
	setting("FI_PROVIDER", "tide,shm");
	config.srx = true;
	config.adjust = choose_tide;
	return node_open(config);
}

struct owner owner_of(struct node *node)
{
	struct owner owner = {.node = node};

	CHECK_OK(fi_tide_srx_export(node->srx, node->cq, 0, &owner.srx, &owner.cq));
	return owner;
}

void owner_close(struct owner *owner)
{
	CHECK_OK(fi_close((struct fid *) owner->srx));
	CHECK_OK(fi_close((struct fid *) owner->cq));
}

fi_addr_t owner_enrol(struct owner *owner, fi_addr_t expected_index)
{
	union name name = closed_address();
	fi_addr_t id = FI_ADDR_NOTAVAIL;

	CHECK_EQ(insert_name(owner->node, &name), expected_index);
	CHECK_OK(fi_tide_srx_peer_id(owner->node->srx, expected_index, 0, &id));
	return id;
}

void expect_purge_at(struct site site, struct owner *owner, fi_addr_t addr,
		     struct fi_tide_purged wanted)
{
	struct fi_tide_purged got;

	CHECK_OK(fi_tide_srx_remove_peer(owner->node->srx, addr, 0, &got));
	check_equal_at(site, "posted", (int64_t) got.posted, (int64_t) wanted.posted);
	check_equal_at(site, "unexpected", (int64_t) got.unexpected, (int64_t) wanted.unexpected);
	check_equal_at(site, "matched", (int64_t) got.matched, (int64_t) wanted.matched);
	check_equal_at(site, "deferred", (int64_t) got.deferred, (int64_t) wanted.deferred);
}
