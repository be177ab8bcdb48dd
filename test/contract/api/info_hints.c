/* fi_getinfo: the hints that it meets, and those that it refuses. */
#include <stdlib.h>
#include <string.h>

#include "contract/harness/harness.h"
#include "link/handshake.h"

#define LAYERING_PROBE (1ULL << 59)
#define PRIMARY_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_NAMED_RX_CTX)

/* Takes the hints, and gives NULL if they are refused. */
static struct fi_info *answer_to(struct fi_info *hints, uint32_t version)
{
	struct fi_info *info = NULL;
	int result;

	log_clear(NULL);
	result = fi_getinfo(version, NULL, NULL, 0, hints, &info);
	CHECK_EQ(result, info ? 0 : -FI_ENODATA);
	fi_freeinfo(hints);
	return info;
}

static void expect_met(struct fi_info *hints, uint32_t version)
{
	struct fi_info *info = answer_to(hints, version);

	CHECK(info, "the hints were refused");
	fi_freeinfo(info);
}

static void expect_refused(struct fi_info *hints, const char *member)
{
	check_case("%s", member);
	CHECK(!answer_to(hints, TEST_VERSION), "the hint was accepted");
	CHECK(log_count(NULL, member), "the log does not say why");
}

#define WITH(member, value) (hints = hints_for(CONFIG()), hints->member = (value), hints)
#define REFUSED(member, value) expect_refused(WITH(member, value), #member)

TEST(getinfo, refuses_what_it_cannot_do_and_logs_why)
{
	struct fi_info *hints;

	log_capture(NULL);
	REFUSED(caps, FI_MSG | FI_HMEM);
	REFUSED(caps, FI_MSG | FI_MULTICAST);
	REFUSED(caps, FI_MSG | FI_TRIGGER);
	REFUSED(caps, FI_MSG | FI_SHARED_AV);
	REFUSED(caps, FI_COLLECTIVE);
	REFUSED(caps, FI_RMA | FI_RMA_PMEM);
	REFUSED(caps, FI_MSG | 1ULL << 43); /* FI_PEER */
	REFUSED(addr_format, FI_SOCKADDR_IB);
	REFUSED(tx_attr->caps, FI_MULTICAST);
	REFUSED(tx_attr->op_flags, FI_COMMIT_COMPLETE);
	REFUSED(rx_attr->op_flags, FI_INJECT);
	REFUSED(tx_attr->size, SIZE_MAX);
	REFUSED(ep_attr->type, FI_EP_DGRAM);
	REFUSED(ep_attr->protocol, FI_PROTO_UDP);
	REFUSED(fabric_attr->name, strdup("another"));
	expect_refused(WITH(domain_attr->name, strdup("absent0")), "absent0");
	expect_refused(WITH(ep_attr->type, FI_EP_MSG), "FI_DIRECTED_RECV");
}

#define LIMIT(member)                                                                              \
	(REFUSED(member, offer->member + 1), expect_met(WITH(member, offer->member), TEST_VERSION))

TEST(getinfo, each_limit_that_it_gives_is_the_most_that_it_accepts)
{
	struct fi_info *offer = (log_capture(NULL), answer_to(NULL, TEST_VERSION)), *hints;

	CHECK_TRUE(offer);
	LIMIT(tx_attr->inject_size);
	LIMIT(tx_attr->iov_limit);
	LIMIT(tx_attr->rma_iov_limit);
	LIMIT(rx_attr->iov_limit);
	LIMIT(ep_attr->max_msg_size);
	LIMIT(domain_attr->cq_data_size);
	LIMIT(domain_attr->mr_key_size);
	LIMIT(domain_attr->mr_iov_limit);
	LIMIT(domain_attr->max_ep_tx_ctx);
	LIMIT(domain_attr->max_ep_rx_ctx);
	fi_freeinfo(offer);
}

TEST(getinfo, each_entry_is_accepted_as_hints_and_demands_no_mode)
{
	struct fi_info *all = answer_to(NULL, TEST_VERSION);
	unsigned types = 0;

	for (const struct fi_info *entry = all; entry; entry = entry->next) {
		struct fi_info *sourceless = fi_dupinfo(entry);

		CHECK_TRUE(sourceless);
		CHECK_TRUE(!entry->mode && !entry->domain_attr->mr_mode);
		CHECK_TRUE(entry->ep_attr->mem_tag_format && (entry->caps & FI_REMOTE_COMM));
		types |= 1U << entry->ep_attr->type;
		expect_met(fi_dupinfo(entry), TEST_VERSION);
		free(sourceless->src_addr);
		sourceless->src_addr = NULL;
		sourceless->src_addrlen = 0;
		expect_met(sourceless, TEST_VERSION);
	}
	CHECK_EQ(types, 1U << FI_EP_RDM | 1U << FI_EP_MSG);
	fi_freeinfo(all);
}

TEST(getinfo, A3_primary_capabilities_come_when_asked_for_or_when_none_is)
{
	static const uint64_t asked[] = {FI_MSG, FI_TAGGED,	     FI_TAGGED | FI_DIRECTED_RECV,
					 FI_RMA, FI_ATOMIC | FI_MSG, 0};

	for (size_t i = 0; i < COUNT_OF(asked); i++) {
		struct fi_info *hints, *info = answer_to(WITH(caps, asked[i]), TEST_VERSION);

		CHECK_TRUE(info);
		CHECK_EQ(info->caps & PRIMARY_CAPS, asked[i] ? asked[i] : PRIMARY_CAPS);
		CHECK_EQ(info->rx_attr->caps & FI_DIRECTED_RECV, info->caps & FI_DIRECTED_RECV);
		CHECK_TRUE(!(info->caps & FI_SOURCE_ERR));
		fi_freeinfo(info);
	}
}

TEST(getinfo, nothing_is_layered_over_tide)
{
	struct fi_info *all = answer_to(NULL, TEST_VERSION), *hints, *info;

	CHECK_TRUE(all);
	for (const struct fi_info *entry = all; entry; entry = entry->next)
		CHECK(!strcmp(entry->fabric_attr->prov_name, "tide"), "%s is listed",
		      entry->fabric_attr->prov_name);
	fi_freeinfo(all);
	CHECK_EQ(fi_getinfo(TEST_VERSION, NULL, NULL, LAYERING_PROBE, NULL, &info), -FI_ENODATA);
	CHECK_TRUE(!answer_to(WITH(fabric_attr->prov_name, strdup("tide;ofi_rxm")), TEST_VERSION));
}

static uint32_t tclass_given_to(uint32_t version)
{
	struct fi_info *hints, *info = answer_to(WITH(tx_attr->tclass, FI_TC_BULK_DATA), version);
	uint32_t tclass;

	CHECK_TRUE(info);
	tclass = info->tx_attr->tclass;
	fi_freeinfo(info);
	return tclass;
}

TEST(getinfo, X4_hints_beyond_the_versions_layout_are_not_read)
{
	CHECK_EQ(tclass_given_to(FI_VERSION(1, 8)), 0);
	CHECK_EQ(tclass_given_to(FI_VERSION(1, 9)), FI_TC_BULK_DATA);
}

TEST(getinfo, X4_apis_before_1_5_are_refused_but_version_0_lists_tide)
{
	struct fi_info *listed = answer_to(NULL, FI_VERSION(0, 0));
	struct fid_fabric *fabric;

	CHECK_TRUE(listed && !strcmp(listed->fabric_attr->prov_name, "tide"));
	expect_met(hints_for(CONFIG()), FI_VERSION(0, 0));
	for (uint32_t version = FI_VERSION(1, 0); version < FI_VERSION(1, 5); version++) {
		CHECK_TRUE(!answer_to(NULL, version));
		listed->fabric_attr->api_version = version;
		CHECK_EQ(fi_fabric(listed->fabric_attr, &fabric, NULL), -FI_ENOSYS);
	}
	fi_freeinfo(listed);
}

TEST(getinfo, S4_keeps_provider_keys_where_allowed_and_no_needless_mode)
{
	static const int cases[][2] = {
		{0, 0},
		{FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED, 0},
		{FI_MR_PROV_KEY, FI_MR_PROV_KEY},
		{FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY, FI_MR_PROV_KEY},
		{~3, FI_MR_PROV_KEY},
		{1, 1}, /* FI_MR_BASIC */
		{2, 2}, /* FI_MR_SCALABLE */
	};
	int for_device = expected_path() == FI_TIDE_PATH_VERBS ? FI_MR_ALLOCATED : 0;

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		struct fi_info *hints, *info;

		check_case("mode %#x", cases[i][0]);
		info = answer_to(WITH(domain_attr->mr_mode, cases[i][0]), TEST_VERSION);
		CHECK_TRUE(info);
		CHECK_EQ(info->domain_attr->mr_mode, cases[i][1] | (cases[i][0] & for_device));
		fi_freeinfo(info);
	}
}

/* As fabtests' fi_multi_mr needs. */
TEST(getinfo, S4_leaves_the_keys_to_a_program_that_asks_for_rma_events)
{
	struct fi_info *hints = hints_for(CONFIG(.caps = FI_MSG | FI_RMA | FI_RMA_EVENT)), *info;

	hints->domain_attr->mr_mode = FI_MR_PROV_KEY;
	info = answer_to(hints, TEST_VERSION);
	CHECK_TRUE(info && !info->domain_attr->mr_mode);
	fi_freeinfo(info);
}

TEST(getinfo, every_api_version_of_the_library_carries_messages)
{
	struct node *peer = node_spawn(CONFIG());
	uint32_t newest = fi_version();

	for (uint32_t version = FI_VERSION(1, 5); version <= newest; version++) {
		struct node *self;

		if (version == FI_VERSION(1, 23))
			version = FI_VERSION(2, 0);
		check_case("version %u.%u", FI_MAJOR(version), FI_MINOR(version));
		self = node_open(CONFIG(.version = version));
		CHECK_EQ(self->info->fabric_attr->api_version, version);
		link_up(self, peer);
		node_close(self);
	}
}

TEST(getinfo, an_order_size_may_be_unlimited)
{
	struct fi_info *hints = hints_for(CONFIG()), *info;

	hints->ep_attr->max_order_raw_size = SIZE_MAX;
	hints->ep_attr->max_order_war_size = SIZE_MAX;
	hints->ep_attr->max_order_waw_size = SIZE_MAX;
	log_capture(NULL);
	info = answer_to(hints, TEST_VERSION);
	CHECK_TRUE(info);
	CHECK_EQ(info->ep_attr->max_order_raw_size, SIZE_MAX);
	CHECK_EQ(info->ep_attr->max_order_war_size, SIZE_MAX);
	CHECK_EQ(info->ep_attr->max_order_waw_size, SIZE_MAX);
	expect_met(info, TEST_VERSION);
}

TEST(getinfo, the_protocol_version_is_the_wire_version)
{
	CHECK_EQ(node_open(CONFIG())->info->ep_attr->protocol_version, TIDE_WIRE_VERSION);
}

TEST(getinfo, an_open_domain_or_fabric_restricts_the_answer_and_is_named_in_it)
{
	struct node *self = node_open(CONFIG(.threading = FI_THREAD_DOMAIN));
	struct node *other = node_open(CONFIG(.threading = FI_THREAD_DOMAIN));
	struct fi_info *hints, *all;

	log_capture(NULL);
	WITH(domain_attr->domain, self->domain)->domain_attr->threading = FI_THREAD_DOMAIN;
	all = answer_to(hints, TEST_VERSION);
	CHECK_TRUE(all);
	for (const struct fi_info *entry = all; entry; entry = entry->next) {
		CHECK_TRUE(entry->domain_attr->domain == self->domain);
		CHECK_TRUE(entry->fabric_attr->fabric == self->fabric);
		CHECK_OK(strcmp(entry->domain_attr->name, self->info->domain_attr->name));
		CHECK_EQ(entry->addr_format, self->info->addr_format);
	}
	all->fabric_attr->fabric = other->fabric;
	CHECK_TRUE(!answer_to(all, TEST_VERSION));
	WITH(domain_attr->domain, self->domain)->domain_attr->threading = FI_THREAD_SAFE;
	CHECK_TRUE(!answer_to(hints, TEST_VERSION));

	all = answer_to(WITH(fabric_attr->fabric, other->fabric), TEST_VERSION);
	CHECK_TRUE(all);
	for (const struct fi_info *entry = all; entry; entry = entry->next) {
		CHECK_TRUE(entry->fabric_attr->fabric == other->fabric &&
			   !entry->domain_attr->domain);
		CHECK_OK(strcmp(entry->fabric_attr->name, other->info->fabric_attr->name));
	}
	fi_freeinfo(all);
}
