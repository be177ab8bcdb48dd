/* S2, S3: a setting is read as people type it, or else stops tide with one line that says why. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "contract/harness/fixture.h"

/* Sends this process's standard error to a file in memory, and returns the one that it had. */
static int capture_stderr(void)
{
	int original = dup(STDERR_FILENO), file = memfd_create("stderr", MFD_CLOEXEC);

	CHECK_TRUE(original >= 0 && file >= 0);
	CHECK_EQ(dup2(file, STDERR_FILENO), STDERR_FILENO);
	CHECK_OK(close(file));
	return original;
}

/* Ends the capture. Returns what was printed, less libfabric's log if FI_LOG_LEVEL is set. */
static const char *printed(int original)
{
	static char text[4096];
	FILE *file = fdopen(dup(STDERR_FILENO), "r");
	size_t used = 0;

	CHECK_EQ(dup2(original, STDERR_FILENO), STDERR_FILENO);
	CHECK_OK(close(original));
	CHECK_TRUE(file && !fseek(file, 0, SEEK_SET));
	while (used + 1 < sizeof(text) && fgets(text + used, (int) (sizeof(text) - used), file)) {
		if (strncmp(text + used, "libfabric:", strlen("libfabric:")) != 0)
			used += strlen(text + used);
	}
	text[used] = '\0';
	CHECK_OK(fclose(file));
	return text;
}

static void expect_one_line(const char *text, const char *start)
{
	const char *end = strchr(text, '\n');

	CHECK(!strncmp(text, start, strlen(start)) && end && !end[1], "printed: %s", text);
}

/* The node was opened before the setting went bad. Returns what the refusals printed. */
static const char *expect_nothing_opens(struct node *node)
{
	struct fi_info *hints = hints_for(CONFIG()), *info = NULL;
	struct fid_domain *domain;
	struct fid_pep *pep;
	int original = capture_stderr();
	int from_getinfo = fi_getinfo(TEST_VERSION, NULL, NULL, 0, hints, &info);
	int from_domain = fi_domain(node->fabric, node->info, &domain, NULL);
	int from_passive_ep = fi_passive_ep(node->fabric, node->info, &pep, NULL);
	const char *text = printed(original);

	CHECK_EQ(from_getinfo, -FI_ENODATA);
	CHECK_EQ(from_domain, -FI_EINVAL);
	CHECK_EQ(from_passive_ep, -FI_EINVAL);
	fi_freeinfo(hints);
	return text;
}

static struct node *open_for_connections(void)
{
	return node_open(CONFIG(.type = FI_EP_MSG, .caps = FI_MSG, .bare = true));
}

TEST(settings, S2_a_value_that_is_not_understood_stops_tide_with_one_line)
{
	static const char *const bad[][2] = {
		{"FI_TIDE_TRANSPORTS", "sm"},	   {"FI_TIDE_IFACE", "absent0"},
		{"FI_TIDE_LINK_PING_MS", "0"},	   {"FI_TIDE_LINK_TIMEOUT_MS", "-1"},
		{"FI_TIDE_LINGER_MS", "1.5"},	   {"FI_TIDE_CONNECT_TIMEOUT_MS", "soon"},
		{"FI_TIDE_UNEXPECTED_MAX", "64X"}, {"FI_TIDE_PORT_RANGE", "5099-5000"},
		{"FI_TIDE_ANNOUNCE", "0.0.0.0"},
	};
	struct node *node = open_for_connections();

	for (size_t i = 0; i < COUNT_OF(bad); i++) {
		char start[128];

		check_case("%s", bad[i][0]);
		setting(bad[i][0], bad[i][1]);
		(void) snprintf(start, sizeof(start), "tide: %s=\"%s\" is refused: expected a",
				bad[i][0], bad[i][1]);
		expect_one_line(expect_nothing_opens(node), start);
		setting(bad[i][0], NULL);
	}
}

TEST(settings, S2_a_list_that_leaves_no_transport_stops_tide)
{
	struct node *node = open_for_connections();

	setting("FI_TIDE_TRANSPORTS", "^shm,verbs,tcp");
	expect_one_line(expect_nothing_opens(node), "tide: FI_TIDE_TRANSPORTS=");
}

TEST(settings, L10_announced_ports_must_be_as_many_as_the_range_has)
{
	struct node *node = open_for_connections();

	setting("FI_TIDE_ANNOUNCE", ":30000-30009");
	expect_one_line(expect_nothing_opens(node),
			"tide: FI_TIDE_ANNOUNCE is refused: FI_TIDE_PORT_RANGE must");
}

TEST(settings, S3_a_refused_key_is_not_shown)
{
	struct node *node = open_for_connections();
	char key[300] = {0};
	const char *text;

	memset(key, 'k', sizeof(key) - 1);
	setting("FI_TIDE_AUTH_KEY", key);
	text = expect_nothing_opens(node);
	expect_one_line(text, "tide: FI_TIDE_AUTH_KEY is refused");
	CHECK_TRUE(!strstr(text, "kk"));
}

TEST(settings, S3_a_misspelt_name_gets_one_line)
{
	int original = capture_stderr();

	setting("FI_TIDE_TRANSPORT", "tcp");
	node_open(CONFIG());
	node_open(CONFIG());
	expect_one_line(printed(original), "tide: FI_TIDE_TRANSPORT is not a setting");
}

TEST(settings, S2_transports_are_read_as_typed_and_in_silence)
{
	static const char *const without_shm[] = {"^shm,verbs", " TCP", "\"tcp\""};

	for (size_t i = 0; i < COUNT_OF(without_shm); i++) {
		int original = capture_stderr();
		struct node *node;
		const char *text;
		fi_addr_t self;

		check_case("%s", without_shm[i]);
		setting("FI_TIDE_TRANSPORTS", without_shm[i]);
		node = node_open(CONFIG());
		text = printed(original);
		CHECK(!*text, "printed: %s", text);
		self = insert_peer(node, node);
		exchange(node, self, node, SMALL);
		CHECK_EQ(peer_value(node, self, FI_TIDE_PEER_PATH), FI_TIDE_PATH_TCP);
		node_close(node);
	}
}

/* With the default of 30 seconds, the test's own deadline would pass first. */
TEST(settings, S2_a_time_with_a_unit_takes_effect)
{
	union name nobody = closed_address();
	struct node *node;

	setting("FI_TIDE_CONNECT_TIMEOUT_MS", "0.2 s");
	node = node_open(CONFIG());
	expect_unreachable(post_send(node, XFER(.addr = insert_name(node, &nobody))));
}
