/*
 * Everything that tide grants must have a test that exercises it. What is granted is found by
 * asking for every bit and every value in turn, so a new grant fails here until it has a row.
 */
#include <string.h>

#include "contract/api/version.h"
#include "contract/harness/harness.h"

#define VALUES 64 /* the bits of a mask, and more than any of the enumerations has */
#define OPTION_LEVELS 4

/* A row has a mask with one bit for the kinds before OPTION, and a number for the rest. */
enum kind {
	CAPABILITY,
	MESSAGE_ORDER,
	COMPLETION_ORDER,
	TX_OP_FLAG,
	RX_OP_FLAG,
	OPTION,
	WAIT_OBJECT,
	COUNTER_EVENT,
	ENDPOINT_TYPE,
	KINDS
};

static const char *const kind_names[KINDS] = {
	"capability bit",  "msg_order bit", "comp_order bit", "tx op_flags bit", "rx op_flags bit",
	"endpoint option", "wait object",   "counter event",  "endpoint type",
};

#define PRIMARY_CAPS "granted/each_primary_capability_works_with_one_modifier_on_each_side"
#define TX_LEVELS "completion_levels/L8_each_is_honoured_as_a_flag_and_as_the_default"
#define RX_LEVELS "granted/a_receive_at_each_default_level_completes_with_its_data_in_place"
#define LIMITS "granted/a_transfer_may_be_as_long_as_its_size_option"

static const struct row {
	enum kind kind;
	uint64_t value;
	const char *test;
	uint32_t since; /* the first version that has it, if that is after TEST_VERSION */
} rows[] = {
	{CAPABILITY, FI_MSG, PRIMARY_CAPS, 0},
	{CAPABILITY, FI_TAGGED, PRIMARY_CAPS, 0},
	{CAPABILITY, FI_RMA, PRIMARY_CAPS, 0},
	{CAPABILITY, FI_ATOMIC, PRIMARY_CAPS, 0},
	{CAPABILITY, FI_SEND, PRIMARY_CAPS, 0},
	{CAPABILITY, FI_RECV, PRIMARY_CAPS, 0},
	{CAPABILITY, FI_READ, PRIMARY_CAPS, 0},
	{CAPABILITY, FI_WRITE, PRIMARY_CAPS, 0},
	{CAPABILITY, FI_REMOTE_READ, PRIMARY_CAPS, 0},
	{CAPABILITY, FI_REMOTE_WRITE, PRIMARY_CAPS, 0},
	{CAPABILITY, FI_MULTI_RECV,
	 "multi_recv/messages_are_packed_until_less_than_the_minimum_is_left", 0},
	{CAPABILITY, FI_FENCE, "fence/finds_a_long_message_in_the_target_s_memory", 0},
	{CAPABILITY, FI_AV_USER_ID,
	 "sources/an_av_opened_for_user_ids_reports_none_until_one_is_set", 0},
	{CAPABILITY, FI_SOURCE, "sources/a_directed_receive_takes_only_its_peers_messages", 0},
	{CAPABILITY, FI_DIRECTED_RECV, "sources/a_directed_receive_takes_only_its_peers_messages",
	 0},
	{CAPABILITY, FI_SOURCE_ERR, "sources/A4_FI_SOURCE_ERR_carries_the_unknown_peers_address",
	 0},
	{CAPABILITY, FI_LOCAL_COMM, "granted/peers_are_reached_on_this_host_and_by_the_network", 0},
	{CAPABILITY, FI_REMOTE_COMM, "granted/peers_are_reached_on_this_host_and_by_the_network",
	 0},
	{CAPABILITY, FI_RMA_EVENT,
	 "rma/counters_on_the_endpoint_and_on_a_region_count_remote_accesses", 0},
	{CAPABILITY, FI_NAMED_RX_CTX, "scalable/each_transmit_context_reaches_each_receive_context",
	 0},
	{CAPABILITY, TIDE_FI_TAGGED_DIRECTED_RECV,
	 "tagged_caps/A3_only_tagged_receives_are_directed", VERSION_2},
	{CAPABILITY, TIDE_FI_TAGGED_MULTI_RECV,
	 "tagged_caps/a_buffer_packs_the_messages_whose_tags_match", VERSION_2},

	{MESSAGE_ORDER, FI_ORDER_RAR, "order/RAR", 0},
	{MESSAGE_ORDER, FI_ORDER_RAW, "order/RAW", 0},
	{MESSAGE_ORDER, FI_ORDER_RAS, "order/RAS", 0},
	{MESSAGE_ORDER, FI_ORDER_WAR, "order/WAR", 0},
	{MESSAGE_ORDER, FI_ORDER_WAW, "order/WAW", 0},
	{MESSAGE_ORDER, FI_ORDER_WAS, "order/WAS", 0},
	{MESSAGE_ORDER, FI_ORDER_SAR, "order/SAR", 0},
	{MESSAGE_ORDER, FI_ORDER_SAW, "order/SAW", 0},
	{MESSAGE_ORDER, FI_ORDER_SAS, "order/SAS", 0},
	{MESSAGE_ORDER, FI_ORDER_RMA_RAR, "order/RMA_RAR", 0},
	{MESSAGE_ORDER, FI_ORDER_RMA_RAW, "order/RMA_RAW", 0},
	{MESSAGE_ORDER, FI_ORDER_RMA_WAR, "order/RMA_WAR", 0},
	{MESSAGE_ORDER, FI_ORDER_RMA_WAW, "order/RMA_WAW", 0},
	{MESSAGE_ORDER, FI_ORDER_ATOMIC_RAR, "order/ATOMIC_RAR", 0},
	{MESSAGE_ORDER, FI_ORDER_ATOMIC_RAW, "order/ATOMIC_RAW", 0},
	{MESSAGE_ORDER, FI_ORDER_ATOMIC_WAR, "order/ATOMIC_WAR", 0},
	{MESSAGE_ORDER, FI_ORDER_ATOMIC_WAW, "order/ATOMIC_WAW", 0},

	{TX_OP_FLAG, FI_COMPLETION,
	 "queues/default_flags_belong_to_calls_without_flags_and_can_be_changed", 0},
	{TX_OP_FLAG, FI_INJECT, "granted/a_default_of_FI_INJECT_frees_the_buffer_at_once", 0},
	{TX_OP_FLAG, FI_FENCE, "granted/a_default_of_FI_FENCE_holds_each_operation_back", 0},
	{TX_OP_FLAG, FI_INJECT_COMPLETE, TX_LEVELS, 0},
	{TX_OP_FLAG, FI_TRANSMIT_COMPLETE, TX_LEVELS, 0},
	{TX_OP_FLAG, FI_DELIVERY_COMPLETE, TX_LEVELS, 0},
	{TX_OP_FLAG, FI_MATCH_COMPLETE, TX_LEVELS, 0},
	{RX_OP_FLAG, FI_COMPLETION, "granted/a_default_of_FI_COMPLETION_reports_selective_receives",
	 0},
	{RX_OP_FLAG, FI_MULTI_RECV,
	 "multi_recv/may_be_the_default_and_its_release_is_never_suppressed", 0},
	{RX_OP_FLAG, FI_INJECT_COMPLETE, RX_LEVELS, 0},
	{RX_OP_FLAG, FI_TRANSMIT_COMPLETE, RX_LEVELS, 0},
	{RX_OP_FLAG, FI_DELIVERY_COMPLETE, RX_LEVELS, 0},
	{RX_OP_FLAG, FI_MATCH_COMPLETE, RX_LEVELS, 0},

	{OPTION, FI_OPT_MIN_MULTI_RECV,
	 "multi_recv/messages_are_packed_until_less_than_the_minimum_is_left", 0},
	{OPTION, FI_OPT_CM_DATA_SIZE, "connection/M2_a_rejection_with_too_much_data_is_cut_short",
	 0},
	{OPTION, TIDE_FI_OPT_SHARED_MEMORY_PERMITTED,
	 "options/shared_memory_can_be_forbidden_for_links_in_either_direction", 0},
	{OPTION, TIDE_FI_OPT_MAX_MSG_SIZE, LIMITS, 0},
	{OPTION, TIDE_FI_OPT_MAX_TAGGED_SIZE, LIMITS, 0},
	{OPTION, TIDE_FI_OPT_MAX_RMA_SIZE, LIMITS, 0},
	{OPTION, TIDE_FI_OPT_MAX_ATOMIC_SIZE, LIMITS, 0},
	{OPTION, TIDE_FI_OPT_INJECT_MSG_SIZE, LIMITS, 0},
	{OPTION, TIDE_FI_OPT_INJECT_TAGGED_SIZE, LIMITS, 0},
	{OPTION, TIDE_FI_OPT_INJECT_RMA_SIZE, LIMITS, 0},
	{OPTION, TIDE_FI_OPT_INJECT_ATOMIC_SIZE, LIMITS, 0},
	{OPTION, TIDE_FI_OPT_FIREWALL_ADDR,
	 "firewalled/L10_the_option_reports_each_endpoints_own_setting", 0},

	{WAIT_OBJECT, FI_WAIT_NONE, "queues/reading_a_counter_drives_progress_and_injects_count",
	 0},
	{WAIT_OBJECT, FI_WAIT_UNSPEC, "granted/each_wait_object_wakes_each_kind_of_wait", 0},
	{WAIT_OBJECT, FI_WAIT_YIELD, "granted/each_wait_object_wakes_each_kind_of_wait", 0},
	{WAIT_OBJECT, FI_WAIT_FD,
	 "wait_descriptor/each_kind_of_queue_is_quiet_when_idle_and_woken_by_a_death", 0},

	{COUNTER_EVENT, TIDE_FI_CNTR_EVENTS_BYTES, "byte_counters/count_messages_on_both_sides",
	 FI_VERSION(1, 22)},
	{COUNTER_EVENT, FI_CNTR_EVENTS_COMP,
	 "queues/reading_a_counter_drives_progress_and_injects_count", 0},

	{ENDPOINT_TYPE, FI_EP_RDM, "calls/every_form_of_send_meets_every_form_of_receive", 0},
	{ENDPOINT_TYPE, FI_EP_MSG,
	 "connection/carries_every_kind_of_transfer_and_ignores_addresses", 0},
};

/* For each kind, a bit for each of its bits or numbers. */
struct grants {
	uint64_t of[KINDS];
};

static void note_answer(struct grants *grants, const struct fi_info *info)
{
	const struct fi_tx_attr *tx = info->tx_attr;
	const struct fi_rx_attr *rx = info->rx_attr;

	grants->of[CAPABILITY] |= info->caps | tx->caps | rx->caps | info->domain_attr->caps;
	grants->of[MESSAGE_ORDER] |= tx->msg_order | rx->msg_order;
	grants->of[COMPLETION_ORDER] |= tx->comp_order | rx->comp_order;
	grants->of[TX_OP_FLAG] |= tx->op_flags;
	grants->of[RX_OP_FLAG] |= rx->op_flags;
	grants->of[ENDPOINT_TYPE] |= 1ULL << info->ep_attr->type;
}

static void ask(struct grants *grants, uint32_t version, const struct fi_info *hints)
{
	struct fi_info *list = NULL;
	int result = fi_getinfo(version, NULL, NULL, 0, hints, &list);

	CHECK_EQ(result, list ? 0 : -FI_ENODATA);
	for (const struct fi_info *info = list; info; info = info->next)
		note_answer(grants, info);
	fi_freeinfo(list);
}

/* Each bit is asked for alone, and beside the primary capabilities that it may depend on. */
static void probe_masks(struct grants *grants, uint32_t version, struct fi_info *hints)
{
	uint64_t *const masks[] = {&hints->caps,
				   &hints->tx_attr->caps,
				   &hints->rx_attr->caps,
				   &hints->domain_attr->caps,
				   &hints->tx_attr->msg_order,
				   &hints->rx_attr->msg_order,
				   &hints->tx_attr->comp_order,
				   &hints->rx_attr->comp_order,
				   &hints->tx_attr->op_flags,
				   &hints->rx_attr->op_flags};

	for (size_t i = 0; i < COUNT_OF(masks); i++) {
		for (unsigned way = 0; way < 2 * VALUES; way++) {
			hints->caps = way % 2 ? DEFAULT_CAPS : 0;
			*masks[i] |= 1ULL << way / 2;
			ask(grants, version, hints);
			hints->caps = *masks[i] = 0;
		}
	}
}

static void probe_getinfo(struct grants *grants, uint32_t version)
{
	struct fi_info *hints = fi_allocinfo();

	CHECK_TRUE(hints);
	ask(grants, version, NULL);
	probe_masks(grants, version, hints);
	for (unsigned type = 0; type < VALUES; type++) {
		hints->ep_attr->type = (enum fi_ep_type) type;
		ask(grants, version, hints);
	}
	fi_freeinfo(hints);
}

/* The value that is set has no bytes, so that an option which exists is refused but not unknown. */
static void probe_options(struct grants *grants, struct fid *fid)
{
	for (int level = 0; level < OPTION_LEVELS; level++) {
		for (int name = 0; name < VALUES; name++) {
			uint64_t value[VALUES];
			size_t size = sizeof(value);

			if (fi_getopt(fid, level, name, value, &size) == -FI_ENOPROTOOPT &&
			    fi_setopt(fid, level, name, value, 0) == -FI_ENOPROTOOPT)
				continue;
			CHECK(level == FI_OPT_ENDPOINT, "the option level %d has no rows", level);
			grants->of[OPTION] |= 1ULL << name;
		}
	}
}

static bool counter_opens(struct node *node, struct fi_cntr_attr attr)
{
	struct fid_cntr *counter = NULL;
	bool opens = !fi_cntr_open(node->domain, &attr, &counter, NULL);

	CLOSE(counter);
	return opens;
}

static bool wait_object_opens(struct node *node, enum fi_wait_obj wait)
{
	struct fid_cq *cq = NULL;
	struct fid_eq *eq = NULL;
	bool opens = !fi_cq_open(node->domain, &(struct fi_cq_attr){.wait_obj = wait}, &cq, NULL) ||
		     !fi_eq_open(node->fabric, &(struct fi_eq_attr){.wait_obj = wait}, &eq, NULL) ||
		     counter_opens(node, (struct fi_cntr_attr){.wait_obj = wait});

	CLOSE(cq);
	CLOSE(eq);
	return opens;
}

static void probe_objects(struct grants *grants, uint32_t version)
{
	struct node *node = node_open(CONFIG(.version = version, .srx = true));
	struct node *server =
		node_open(CONFIG(.version = version, .type = FI_EP_MSG, .caps = FI_MSG));

	CHECK_OK(fi_passive_ep(server->fabric, server->info, &server->listener, NULL));
	probe_options(grants, &node->ep->fid);
	probe_options(grants, &node->srx->fid);
	probe_options(grants, &server->ep->fid);
	probe_options(grants, &server->listener->fid);
	for (unsigned value = 0; value < VALUES; value++) {
		if (wait_object_opens(node, (enum fi_wait_obj) value))
			grants->of[WAIT_OBJECT] |= 1ULL << value;
		if (counter_opens(node,
				  (struct fi_cntr_attr){.events = (enum fi_cntr_events) value}))
			grants->of[COUNTER_EVENT] |= 1ULL << value;
	}
}

/* The rows must match exactly, so a probe that has gone blind fails too. */
static void expect_rows_match_grants(uint32_t version)
{
	struct grants granted = {0}, listed = {0};

	probe_getinfo(&granted, version);
	probe_objects(&granted, version);
	for (const struct row *row = rows; row < rows + COUNT_OF(rows); row++) {
		/* A counter needs only a library that is new enough, whichever API is in use. */
		if (row->since <= (row->kind == COUNTER_EVENT ? fi_version() : version))
			listed.of[row->kind] |=
				row->kind < OPTION ? row->value : 1ULL << row->value;
	}
	for (size_t kind = 0; kind < KINDS; kind++) {
		uint64_t untested = granted.of[kind] & ~listed.of[kind];
		uint64_t withheld = listed.of[kind] & ~granted.of[kind];

		CHECK(!untested, "the %s %d is granted, but has no row", kind_names[kind],
		      __builtin_ctzll(untested));
		CHECK(!withheld, "the %s %d has a row, but is not granted", kind_names[kind],
		      __builtin_ctzll(withheld));
	}
}

TEST(grants, each_has_a_row)
{
	expect_rows_match_grants(TEST_VERSION);
}

TEST(grants, each_has_a_row_under_the_newest_api)
{
	need_version_2();
	expect_rows_match_grants(fi_version());
}

/* Criterion keeps a pointer to each test in this section of the program. */
extern struct criterion_test *const tests_start[] __asm__("__start_cr_tst");
extern struct criterion_test *const tests_end[] __asm__("__stop_cr_tst");

static bool test_exists(const char *path)
{
	for (struct criterion_test *const *test = tests_start; test != tests_end; test++) {
		size_t length = strlen((*test)->category);

		if (!strncmp(path, (*test)->category, length) && path[length] == '/' &&
		    !strcmp(path + length + 1, (*test)->name))
			return true;
	}
	return false;
}

TEST(grants, each_row_names_a_test_of_this_program)
{
	CHECK_TRUE(!test_exists("grants/each"));
	for (size_t i = 0; i < COUNT_OF(rows); i++)
		CHECK(test_exists(rows[i].test), "there is no test %s", rows[i].test);
}
