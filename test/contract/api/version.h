/* For the tests of what libfabric gained after 1.17. test/contract/on-libfabric-2 runs them. */
#ifndef API_VERSION_H
#define API_VERSION_H

#include "compat/ofi.h"
#include "contract/harness/node.h"

#define VERSION_2 FI_VERSION(2, 0)

/* A node that uses the 2.0 API. The test is skipped if the running library is older. */
#define CONFIG_2(...) CONFIG(.version = need_version_2(), __VA_ARGS__)

static inline uint32_t need_version_2(void)
{
	if (fi_version() < VERSION_2)
		skip_test("this needs libfabric 2");
	return VERSION_2;
}

#endif
