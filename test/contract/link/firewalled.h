/* What libfabric 2.2 added for firewalls, which older headers lack. */
#ifndef LINK_FIREWALLED_H
#define LINK_FIREWALLED_H

#include "contract/harness/harness.h"

#define FIREWALL_ADDR (1ULL << 42)
#define EFIREWALLADDR 271
#define OPT_FIREWALL_ADDR 20

/* Each kind of transfer to index 0 must be refused at once. */
static inline void expect_barred(struct node *node)
{
	static const enum op_kind kinds[] = {OP_SEND, OP_WRITE, OP_READ, OP_FETCH_ADD};

	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		CHECK_EQ(op_try(op_new(node, kinds[i], XFER(.size = SMALL))), -EFIREWALLADDR);
}

/* FI_OPT_FIREWALL_ADDR must be the bool `expected`, read as an int and as a bool. */
static inline void option_step(struct node *node, void *expected)
{
	size_t size = sizeof(int);
	bool as_bool = !*(bool *) expected;
	int as_int = -1;

	CHECK_OK(fi_getopt(&node->ep->fid, FI_OPT_ENDPOINT, OPT_FIREWALL_ADDR, &as_int, &size));
	CHECK_EQ(as_int, *(bool *) expected);
	size = sizeof(bool);
	CHECK_OK(fi_getopt(&node->ep->fid, FI_OPT_ENDPOINT, OPT_FIREWALL_ADDR, &as_bool, &size));
	CHECK_EQ(as_bool, *(bool *) expected);
}

#endif
