/* A1 to A3: the entries of the address vector, and the calls that fill and read them. */
#include <string.h>

#include "contract/harness/fixture.h"

#define MODEL_NAMES 300
#define BATCH_MAX 4
#define PORT 5000

/* The nth of many loopback addresses, for AVs that are never used to send. */
static struct sockaddr_in nth_name(size_t n)
{
	return (struct sockaddr_in){.sin_family = AF_INET,
				    .sin_port = htons((uint16_t) (PORT + n % 2)),
				    .sin_addr.s_addr = htonl(INADDR_LOOPBACK + (uint32_t) (n / 2))};
}

static fi_addr_t insert_nth(struct node *node, size_t n)
{
	return insert_name(node, &(union name){.in = nth_name(n)});
}

static void expect_nth_at(struct node *node, fi_addr_t addr, size_t n)
{
	struct sockaddr_in found, wanted = nth_name(n);
	size_t size = sizeof(found);

	CHECK_OK(fi_av_lookup(node->av, addr, &found, &size));
	CHECK_EQ(size, sizeof(found));
	CHECK_OK(memcmp(&found, &wanted, size));
}

static void expect_free(struct node *node, fi_addr_t addr)
{
	union name found;

	CHECK_EQ(fi_av_lookup(node->av, addr, &found, &(size_t){sizeof(found)}), -FI_EINVAL);
}

TEST(av, A1_every_type_takes_the_lowest_free_index_and_grows)
{
	static const enum fi_av_type types[] = {FI_AV_UNSPEC, FI_AV_MAP, FI_AV_TABLE};
	static const fi_addr_t removed[] = {4500, 7, 64, 0, 4096},
			       refilled[] = {0, 7, 64, 4096, 4500, 5000};

	for (size_t t = 0; t < COUNT_OF(types); t++) {
		struct node *self = node_open(CONFIG(.av_type = types[t], .av_count = 4 * t));

		CHECK_EQ(self->info->domain_attr->av_type, types[t]);
		for (size_t n = 0; n < 5000; n++)
			CHECK_EQ(insert_nth(self, n), n);
		for (size_t i = 0; i < COUNT_OF(removed); i++)
			CHECK_OK(remove_peer(self, removed[i]));
		for (size_t i = 0; i < COUNT_OF(refilled); i++)
			CHECK_EQ(insert_nth(self, 9000 + i), refilled[i]);
	}
}

TEST(av, A2_only_the_last_reference_purges)
{
	struct pair pair = pair_apart(CONFIG());
	struct op *posted = post_recv(pair.self, XFER(.tag = 1));

	CHECK_EQ(insert_peer(pair.self, pair.peer), 0);
	CHECK_EQ(insert_peer(pair.self, pair.peer), 0);
	CHECK_OK(fi_av_remove(pair.self->av, (fi_addr_t[]){0, 0}, 2, 0));
	expect_working(pair);
	CHECK_EQ(fi_av_remove(pair.self->av, (fi_addr_t[]){0, 0}, 2, 0), -FI_EINVAL);
	CHECK_EQ(fi_av_remove(pair.self->av, (fi_addr_t[]){0, 1}, 2, 0), -FI_EINVAL);
	expect_pending(posted);
	CHECK_OK(remove_peer(pair.self, 0));
	expect_cancelled(posted);
	expect_free(pair.self, 0);
}

TEST(av, A3_a_free_or_absent_index_is_refused_everywhere)
{
	static const fi_addr_t bad[] = {0, 2, 1 << 20, 1ULL << 32 | 1, FI_ADDR_NOTAVAIL - 1};
	struct node *self = node_open(CONFIG());

	insert_nth(self, 0);
	insert_peer(self, self);
	CHECK_OK(remove_peer(self, 0));
	for (size_t i = 0; i < COUNT_OF(bad); i++) {
		check_case("index %#jx", (uintmax_t) bad[i]);
		expect_free(self, bad[i]);
		CHECK_EQ(remove_peer(self, bad[i]), -FI_EINVAL);
		CHECK_EQ(fi_tide_srx_remove_peer(self->rx, bad[i], 0, NULL), -FI_EINVAL);
		CHECK_EQ(fi_tinject(self->ep, "", 1, bad[i], 0), -FI_EINVAL);
		for (enum op_kind kind = OP_SEND; kind <= OP_FETCH_ADD; kind++)
			CHECK_EQ(op_try(op_new(self, kind, XFER(.addr = bad[i], .size = 8))),
				 -FI_EINVAL);
	}
	CHECK_EQ(op_try(op_new(self, OP_SEND, XFER(.addr = ANY))), -FI_EINVAL);
	exchange(self, 1, self, SMALL);
}

struct model {
	struct node *node;
	uint64_t random;
	struct {
		size_t name, references;
	} slots[MODEL_NAMES + 1]; /* the last is always free */
};

static fi_addr_t model_add(struct model *model, size_t name)
{
	size_t index = MODEL_NAMES;

	for (size_t i = MODEL_NAMES; i--;) {
		if (!model->slots[i].references) {
			index = i;
		} else if (model->slots[i].name == name) {
			index = i;
			break;
		}
	}
	model->slots[index].name = name;
	model->slots[index].references++;
	return index;
}

static void insert_some(struct model *model, size_t count)
{
	struct sockaddr_in names[BATCH_MAX];
	fi_addr_t got[BATCH_MAX], wanted[BATCH_MAX];

	for (size_t i = 0; i < count; i++) {
		size_t name = random_below(&model->random, MODEL_NAMES);

		names[i] = nth_name(name);
		wanted[i] = model_add(model, name);
	}
	CHECK_EQ(fi_av_insert(model->node->av, names, count, got, 0, NULL), count);
	CHECK_OK(memcmp(got, wanted, count * sizeof(*got)));
}

static void remove_some(struct model *model, size_t count)
{
	size_t first = random_below(&model->random, MODEL_NAMES - 1);
	struct model after = *model;
	fi_addr_t addrs[BATCH_MAX];
	bool valid = true;

	/* Neighbours, so that one index is often mentioned twice. */
	for (size_t i = 0; i < count; i++) {
		addrs[i] = first + random_below(&model->random, 3);
		valid &= after.slots[addrs[i]].references-- > 0;
	}
	CHECK_EQ(fi_av_remove(model->node->av, addrs, count, 0), valid ? 0 : -FI_EINVAL);
	if (valid)
		memcpy(model->slots, after.slots, sizeof(after.slots));
}

TEST(av, A1_A2_A3_random_calls_agree_with_a_simple_model)
{
	struct model model = {.node = node_open(CONFIG(.av_count = 1)), .random = 1};

	for (unsigned step = 0; step < 40000; step++) {
		size_t count = random_below(&model.random, BATCH_MAX + 1);
		size_t index = random_below(&model.random, MODEL_NAMES + 1);
		bool filling = step % 10000 < 600;

		check_case("step %u", step);
		if (random_below(&model.random, 40) < (filling ? 20 : 1))
			insert_some(&model, count);
		else
			remove_some(&model, count);
		if (model.slots[index].references)
			expect_nth_at(model.node, index, model.slots[index].name);
		else
			expect_free(model.node, index);
	}
}

TEST(av, names_and_ranges_are_inserted_as_their_addresses)
{
	struct node *self = node_open(CONFIG());
	fi_addr_t addrs[6];

	CHECK_EQ(fi_av_insertsym(self->av, "127.0.0.1", 3, "5000", 2, addrs, 0, NULL), 6);
	for (size_t n = 0; n < COUNT_OF(addrs); n++) {
		CHECK_EQ(addrs[n], n);
		expect_nth_at(self, n, n);
	}
	CHECK_EQ(fi_av_insertsvc(self->av, "localhost", "5001", addrs, 0, NULL), 1);
	CHECK_EQ(addrs[0], 1);
	CHECK_EQ(fi_av_insertsvc(self->av, "fi_sockaddr_in://127.0.0.4:5000", NULL, NULL, 0, NULL),
		 1);
	expect_nth_at(self, 6, 6);

	CHECK_TRUE(fi_av_insertsvc(self->av, "127.0.0.1", "65536", addrs, 0, NULL) <= 0);
	CHECK_TRUE(fi_av_insertsvc(self->av, NULL, NULL, addrs, 0, NULL) <= 0);
	CHECK_EQ(fi_av_insertsym(self->av, "localhost", 2, "5000", 1, addrs, 0, NULL), 1);
	CHECK_EQ(addrs[1], FI_ADDR_NOTAVAIL); /* a name without a number has no successor */
	expect_free(self, 7);
}

TEST(av, a_bad_address_fails_alone)
{
	struct node *self = node_open(CONFIG());
	struct sockaddr_in names[] = {nth_name(0), {.sin_family = AF_UNIX}, nth_name(1)};
	fi_addr_t addrs[COUNT_OF(names)];
	int errors[] = {-1, -1, -1};

	CHECK_EQ(fi_av_insert(self->av, names, 3, addrs, FI_SYNC_ERR, errors), 2);
	CHECK_TRUE(addrs[0] == 0 && addrs[1] == FI_ADDR_NOTAVAIL && addrs[2] == 1);
	CHECK_TRUE(!errors[0] && errors[1] > 0 && !errors[2]);
	CHECK_EQ(fi_av_insert(self->av, NULL, 0, NULL, 0, NULL), 0);
	CHECK_EQ(fi_av_insert(self->av, NULL, 1, addrs, 0, NULL), -FI_EINVAL);
	CHECK_EQ(fi_av_insert(self->av, names, 1, addrs, FI_SYNC_ERR, NULL), -FI_EINVAL);
	CHECK_EQ(fi_av_insert(self->av, names, 1, addrs, FI_PEEK, NULL), -FI_EBADFLAGS);
	CHECK_EQ(fi_av_remove(self->av, NULL, 1, 0), -FI_EINVAL);
}

TEST(av, lookup_and_straddr_truncate_and_give_the_whole_length)
{
	static const char spelling[] = "fi_sockaddr_in://127.0.0.1:5000";
	struct node *self = node_open(CONFIG());
	struct sockaddr_in name = nth_name(0);
	char buffer[64];
	size_t size = 4;

	memset(buffer, BLANK, sizeof(buffer));
	CHECK_OK(fi_av_lookup(self->av, insert_nth(self, 0), buffer, &size));
	CHECK_TRUE(size == sizeof(name) && !memcmp(buffer, &name, 4));
	CHECK_TRUE(bytes_are(buffer + 4, sizeof(buffer) - 4, BLANK));

	size = 8;
	CHECK_TRUE(fi_av_straddr(self->av, &name, buffer, &size) == buffer);
	CHECK_TRUE(size == sizeof(spelling) && !strcmp(buffer, "fi_sock"));
	CHECK_TRUE(bytes_are(buffer + 8, sizeof(buffer) - 8, BLANK));
	CHECK_OK(strcmp(fi_av_straddr(self->av, &name, buffer, &size), spelling));
}
