#include "transport/table.h"

#include <assert.h>

#include "transport/shm/shm.h"
#include "transport/tcp/tcp.h"
#include "transport/verbs/verbs.h"

/* Only a test build links a definition of this. In any other, its address is NULL. */
extern const struct tide_transport_ops tide_test_transport
	__attribute__((weak, visibility("hidden")));

#ifndef HAVE_VERBS
static const char *built_without_verbs(void)
{
	return "no RDMA device is usable, since tide was built without rdma-core";
}

/* The name stays known, so that one FI_TIDE_TRANSPORTS suits every build. */
const struct tide_transport_ops tide_verbs_transport = {.name = "verbs",
							.why_unusable = built_without_verbs};
#endif

static const struct tide_transport_ops *const table[TIDE_TRANSPORTS] = {
	[TIDE_SHM] = &tide_shm_transport,
	[TIDE_VERBS] = &tide_verbs_transport,
	[TIDE_TCP] = &tide_tcp_transport,
	[TIDE_TEST_TRANSPORT] = &tide_test_transport,
};

const struct tide_transport_ops *tide_transport_ops(enum tide_transport transport)
{
	assert(transport < TIDE_TRANSPORTS);
	return table[transport];
}

const char *tide_transport_name(enum tide_transport transport)
{
	return transport < TIDE_TRANSPORTS && table[transport] ? table[transport]->name : "none";
}

const char *const *tide_transport_names(void)
{
	static const char *names[TIDE_TRANSPORTS + 1];

	for (size_t i = 0; i < TIDE_TRANSPORTS && table[i]; i++)
		names[i] = table[i]->name;
	return names;
}

unsigned tide_transports_with(enum tide_transport_ability ability)
{
	unsigned set = 0;

	for (size_t i = 0; i < TIDE_TRANSPORTS; i++) {
		if (table[i] && table[i]->abilities & ability)
			set |= 1U << i;
	}
	return set;
}

unsigned tide_transports_usable(unsigned set)
{
	unsigned usable = 0;

	for (size_t i = 0; i < TIDE_TRANSPORTS; i++) {
		if (set & 1U << i && table[i] &&
		    !(table[i]->why_unusable && table[i]->why_unusable()))
			usable |= 1U << i;
	}
	return usable;
}

enum tide_transport tide_transports_best(unsigned set)
{
	unsigned others = set & ~tide_transports_with(TIDE_IS_FALLBACK);

	assert(set);
	return (enum tide_transport) __builtin_ctz(others ? others : set);
}
