/* L9: with an authorization key, only its holders get a link. */
#include <string.h>

#include "contract/cm/fixture.h"
#include "contract/fault/sweep.h"

#define KEY "the tide turns at six"
#define OTHER_KEY "the tide turns at ten"

static void endpoint_key(struct fi_info *hints)
{
	hints->ep_attr->auth_key = (uint8_t *) strdup(KEY);
	hints->ep_attr->auth_key_size = strlen(KEY);
}

static void domain_key(struct fi_info *hints)
{
	hints->domain_attr->auth_key = (uint8_t *) strdup(KEY);
	hints->domain_attr->auth_key_size = strlen(KEY);
}

#ifdef HAVE_LIBSODIUM

static struct node *spawn_with(const char *variable, void (*adjust)(struct fi_info *hints))
{
	struct node *node;

	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", SHORT_MS);
	setting("FI_TIDE_AUTH_KEY", variable);
	node = node_spawn(CONFIG(.notices = true, .adjust = adjust));
	log_capture(node);
	return node;
}

static void expect_turned_away(struct node *dialler, struct node *listener)
{
	struct op *receive = post_recv(listener, XFER(.addr = FI_ADDR_UNSPEC, .size = SMALL));
	fi_addr_t addr = insert_peer(dialler, listener);

	expect_unreachable(post_send(dialler, XFER(.addr = addr, .size = SMALL)));
	expect_pending(receive);
	expect_quiet(listener);
	expect_quiet(dialler);
	CHECK_TRUE(log_warnings(dialler, "authorization key") > 0);
	CHECK_EQ(log_count(dialler, "the tide turns"), 0);
}

static void expect_no_link(struct node *one, struct node *another)
{
	expect_turned_away(one, another);
	expect_turned_away(another, one);
}

TEST(auth, L9_a_key_is_the_same_however_it_is_given)
{
	struct node *by_variable = spawn_with(KEY, NULL);
	struct node *by_endpoint = spawn_with(NULL, endpoint_key);
	struct node *by_domain = spawn_with(NULL, domain_key);

	expect_working(pair_link(by_variable, by_endpoint));
	link_up(by_endpoint, by_domain);
	link_up(by_domain, by_variable);
}

TEST(auth, L9_a_wrong_key_gets_no_link)
{
	expect_no_link(spawn_with(KEY, NULL), spawn_with(OTHER_KEY, NULL));
}

TEST(auth, L9_the_start_of_a_key_gets_no_link)
{
	expect_no_link(spawn_with(KEY, NULL), spawn_with(KEY " sharp", NULL));
}

TEST(auth, L9_an_endpoints_key_is_demanded)
{
	expect_no_link(spawn_with(NULL, endpoint_key), spawn_with(NULL, NULL));
}

TEST(auth, L9_a_domains_key_is_demanded)
{
	expect_no_link(spawn_with(NULL, domain_key), spawn_with(NULL, NULL));
}

TEST(auth, L9_the_programs_key_comes_before_the_variable)
{
	struct node *node = spawn_with(OTHER_KEY, endpoint_key);

	expect_no_link(node, spawn_with(OTHER_KEY, NULL));
	link_up(node, spawn_with(KEY, NULL));
}

TEST(auth, L9_a_refusal_does_not_disturb_the_holders)
{
	struct pair pair = pair_link(spawn_with(KEY, NULL), spawn_with(KEY, NULL));
	uint64_t epoch = peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH);

	expect_turned_away(spawn_with(OTHER_KEY, NULL), pair.peer);
	expect_undisturbed(pair, epoch);
}

TEST(auth, L9_a_peer_that_returns_without_the_key_stays_out)
{
	struct pair pair = pair_link(spawn_with(KEY, NULL), spawn_with(KEY, NULL));

	setting("FI_TIDE_AUTH_KEY", NULL);
	node_restart(pair.peer);
	log_capture(pair.peer);
	expect_down(pair.self, FI_ECONNRESET);
	expect_no_link(pair.self, pair.peer);
}

TEST(auth, a_key_is_wiped_from_memory_that_is_freed)
{
	void (*const ways[])(struct fi_info * hints) = {endpoint_key, domain_key, NULL};

	watch_for_secret(KEY);
	if (expected_path() != FI_TIDE_PATH_VERBS) /* which encryption rules out */
		setting("FI_TIDE_ENCRYPT", "yes");
	for (size_t i = 0; i < COUNT_OF(ways); i++) {
		check_case("way %zu", i);
		setting("FI_TIDE_AUTH_KEY", ways[i] ? NULL : KEY);
		pair_here(CONFIG(.adjust = ways[i]));
		cm_advance(node_open(CM_CONFIG(.adjust = ways[i])),
			   node_open(CM_CONFIG(.bare = true, .adjust = ways[i])), CM_CONNECTED);
		nodes_close_all();
		CHECK_EQ(blocks_freed_unwiped(), 0);
	}
}

#else

TEST(auth, L9_a_build_that_cannot_check_a_key_refuses_it)
{
	void (*const ways[])(struct fi_info * hints) = {endpoint_key, domain_key, NULL};

	log_capture(NULL);
	for (size_t i = 0; i < COUNT_OF(ways); i++) {
		struct fi_info *hints = hints_for(CONFIG(.adjust = ways[i])), *info = NULL;

		setting("FI_TIDE_AUTH_KEY", ways[i] ? NULL : OTHER_KEY);
		log_clear(NULL);
		CHECK_EQ(fi_getinfo(TEST_VERSION, NULL, NULL, 0, hints, &info), -FI_ENODATA);
		CHECK_TRUE(log_count(NULL, "libsodium") > 0);
		fi_freeinfo(hints);
	}
}

#endif
