/* X2 and X3: objects that were compiled on different revisions of the header, in one process. */
#include "contract/fixture.h"
#include "user.h"

static const struct user *const users[] = {&user_of_revision_1, &user_of_revision_2};

TEST(revisions, what_the_first_revision_fixed_has_not_moved)
{
	const struct fact *now = user_of_revision_2.facts;

	for (const struct fact *then = user_of_revision_1.facts; then->name; then++, now++) {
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
		CHECK_EQ(words[3], user->revision == 1 ? UNTOUCHED : 0);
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

static struct fi_tide_ops first_table;

static int open_first_table(struct fid *fid, const char *name, uint64_t flags, void **ops,
			    void *context)
{
	(void) fid, (void) name, (void) flags, (void) context;
	*ops = &first_table;
	return 0;
}

TEST(revisions, X3_the_second_revisions_calls_are_not_made_on_the_firsts_table)
{
	struct fid_ep ep = {
		.fid.ops = &(struct fi_ops){sizeof(struct fi_ops), .ops_open = open_first_table}};

	first_table.size = offsetof(struct fi_tide_ops, srx_export);
	CHECK_TRUE(FI_TIDE_OPS_WITH(&ep, notices));
	CHECK_EQ(fi_tide_srx_export(&ep, NULL, 0, NULL, NULL), -FI_ENOSYS);
	CHECK_EQ(fi_tide_srx_peer_id(&ep, 0, 0, NULL), -FI_ENOSYS);
}
