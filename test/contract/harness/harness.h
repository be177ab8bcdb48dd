/*
 * The contract tests' harness; a test includes this header alone.
 *
 * A test opens nodes, each an endpoint with what it needs, in its own process (node_open) or in
 * another (node_spawn). Nodes, operations and regions live in memory that every process maps at
 * one address, so each helper works on either kind of node, and the test reads results directly:
 *
 *	TEST(messages, arrive)
 *	{
 *		struct node *self = node_open(CONFIG()), *peer = node_spawn(CONFIG());
 *
 *		link_up(self, peer);
 *		post_send(peer, XFER(.tag = 7, .size = 100, .seed = 1));
 *		expect_payload(post_recv(self, XFER(.tag = 7, .size = 100)), 100, 1);
 *	}
 *
 * The environment chooses the rest:
 *	FI_TIDE_TRANSPORTS	the best of these is the path that links must take
 *	TIDE_TEST_ADDRESS	the address to bind (127.0.0.1)
 *	TIDE_TEST_THREADING	domain or safe, for a node that names no model (domain)
 *	TIDE_TEST_SLOWDOWN	multiplies deadlines and divides counts and bulk sizes (1)
 *
 * Beside Criterion's options, the program takes `--names`, which lists the tests, and `--direct
 * SUITE/NAME`, which runs one without Criterion's sandbox: for a debugger, and for ThreadSanitizer,
 * under which the sandbox cannot map its memory.
 */
#ifndef HARNESS_H
#define HARNESS_H

#include <criterion/criterion.h>

#include "contract/harness/check.h"
#include "contract/harness/node.h"
#include "contract/harness/op.h"
#include "contract/harness/probe.h"

struct test_case {
	void (*body)(void);
};

/* Afterwards closes the nodes that are still open, and fails if a peer crashed or memory leaked. */
void test_run(const struct test_case *test);

/* For a long test that is getting on. */
void test_feed_watchdog(void);

#define TEST(suite, name)                                                                          \
	static void suite##_##name##_body(void);                                                   \
	static struct test_case suite##_##name##_case = {suite##_##name##_body};                   \
	Test(suite, name, .data = &suite##_##name##_case)                                          \
	{                                                                                          \
		test_run(&suite##_##name##_case);                                                  \
	}                                                                                          \
	static void suite##_##name##_body(void)

#endif
