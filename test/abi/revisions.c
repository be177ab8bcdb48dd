/* X2 and X3: objects that were compiled on different revisions of the header, in one process. */
#include "contract/harness/fixture.h"
#include "user.h"

static const struct user *const users[] = {&user_of_revision_2, &user_of_revision_3};

TEST(revisions, what_revision_2_fixed_has_not_moved)
{
	const struct fact *now = user_of_revision_3.facts;

	for (const struct fact *then = user_of_revision_2.facts; then->name; then++, now++) {
		check_case("%s", then->name);
		CHECK_EQ(now->value, then->value);
	}
}

TEST(revisions, X2_each_user_of_one_endpoint_gets_its_own_revisions_fields)
{
	struct pair pair = pair_here(CONFIG());

	for (size_t turn = 0; turn < 2 * COUNT_OF(users); turn++) {
		const struct user *user = users[turn % COUNT_OF(users)];
		uint64_t words[] = {UNTOUCHED, UNTOUCHED, UNTOUCHED, UNTOUCHED, UNTOUCHED};

		check_case("revision %u", user->revision);
		post_recv(pair.self, XFER(.tag = 1));
		for (unsigned i = 0; i < 5; i++)
			deliver(pair.peer, XFER(.size = SMALL));
		for (unsigned i = 0; i < 2; i++)
			expect_done(post_recv(pair.self, XFER(.flags = FI_PEEK | FI_CLAIM)));
		CHECK_OK(user->purge(pair.self->ep, 0, words));
		CHECK_TRUE(words[0] == 1 && words[1] == 3 && words[2] == 2);
		CHECK_EQ(words[3], 0);
		CHECK_EQ(words[4], UNTOUCHED);
	}
}

TEST(revisions, X2_one_user_sees_what_the_other_does)
{
	for (size_t i = 0; i < COUNT_OF(users); i++) {
		const struct user *actor = users[i], *watcher = users[COUNT_OF(users) - 1 - i];
		struct pair pair = pair_here(CONFIG());
		uint64_t epoch = 0;

		CHECK_OK(watcher->ask_for_notices(pair.self->ep));
		CHECK_OK(watcher->epoch(pair.self->ep, 0, &epoch));
		CHECK_OK(actor->reset(pair.self->ep, 0));
		CHECK_TRUE(epoch && expect_down(pair.self, FI_ECONNRESET)->epoch == epoch);
	}
}

static struct fi_tide_ops older_table;

static int open_older_table(struct fid *fid, const char *name, uint64_t flags, void **ops,
			    void *context)
{
	(void) fid, (void) name, (void) flags, (void) context;
	*ops = &older_table;
	return 0;
}

TEST(revisions, X3_the_call_of_revision_3_is_not_made_on_a_table_of_revision_2)
{
	struct fid_ep ep = {
		.fid.ops = &(struct fi_ops){sizeof(struct fi_ops), .ops_open = open_older_table}};

	older_table.size = user_of_revision_2.table_size;
	CHECK_TRUE(FI_TIDE_OPS_WITH(&ep, srx_peer_id));
	CHECK_EQ(fi_tide_peer_remove_if_down(&ep, 0, 1, 0), -FI_ENOSYS);
}
