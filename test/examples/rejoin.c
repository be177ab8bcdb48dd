/*
 * Peers join a hub, one is removed, and a newcomer is given its index. Does the newcomer inherit
 * what the old peer left behind? Compare FI_PROVIDER=tcp with FI_PROVIDER=tide.
 *
 * With --strict, a mix-up makes the exit status 1.
 */
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "node.h"

#define PATIENCE 2.0 /* seconds */

enum topic {
	HELLO,
	NEWS,
	RESULT
};

struct operation {
	bool done;
	int error;
	char text[32];
};

struct peer {
	const char *name;
	struct node node;
	fi_addr_t index; /* in the hub's AV */
	fi_addr_t hub;	 /* in its own */
	struct operation sent[RESULT + 1];
};

static struct node hub;
static struct peer alice = {.name = "alice"}, bob = {.name = "bob"}, carol = {.name = "carol"};
static unsigned mixups;

/* Everyone lives in this one process, so everyone's progress is driven from here. */
static void progress(void)
{
	struct node *nodes[] = {&hub, &alice.node, &bob.node, &carol.node, NULL};
	struct fi_cq_err_entry completion;

	for (struct node **node = nodes; *node; node++) {
		while ((*node)->ep && node_poll(*node, &completion)) {
			struct operation *operation = completion.op_context;

			operation->done = true;
			operation->error = completion.err;
		}
	}
	sched_yield();
}

static void await(const struct operation *operation)
{
	for (double end = now() + PATIENCE; !operation->done && now() < end;)
		progress();
}

static void say(struct peer *peer, enum topic topic, const char *what)
{
	struct operation *send = &peer->sent[topic];
	double end = now() + PATIENCE;
	ssize_t result;

	snprintf(send->text, sizeof(send->text), "%s's %s", peer->name, what);
	do {
		progress();
		result = fi_tsend(peer->node.ep, send->text, sizeof(send->text), NULL, peer->hub,
				  topic, send);
	} while (result == -FI_EAGAIN && now() < end);
	must(result, "fi_tsend");
	await(send);
}

static void listen_to(const struct peer *peer, enum topic topic, struct operation *receive)
{
	MUST(fi_trecv(hub.ep, receive->text, sizeof(receive->text), NULL, peer->index, topic, 0,
		      receive));
}

static void report(const char *what, const struct operation *receive, const char *expected)
{
	const char *outcome = receive->text;
	bool right;

	await(receive);
	if (!receive->done)
		outcome = "still waiting";
	else if (receive->error)
		outcome =
			receive->error == FI_ECANCELED ? "cancelled" : fi_strerror(receive->error);
	right = !strcmp(outcome, expected);
	printf("    %-34s %-16s %s\n", what, outcome, right ? "ok" : "WRONG");
	mixups += !right;
}

static void join(struct peer *peer)
{
	node_open(&peer->node, 0);
	peer->hub = node_insert(&peer->node, &hub.name);
	peer->index = node_insert(&hub, &peer->node.name);
	printf("  %s joins as index %" PRIu64 "\n", peer->name, peer->index);
}

int main(int argc, char **argv)
{
	static struct operation hello, alice_result, bob_news, carol_news, carol_result;
	bool strict = argc == 2 && !strcmp(argv[1], "--strict");

	if (argc > 1 && !strict)
		die("usage: FI_PROVIDER=NAME %s [--strict]", argv[0]);
	node_open(&hub, 0);
	printf("%s, on libfabric %u.%u:\n", hub.info->fabric_attr->prov_name,
	       FI_MAJOR(fi_version()), FI_MINOR(fi_version()));

	join(&alice);
	join(&bob);
	say(&bob, NEWS, "news");
	say(&alice, NEWS, "news");
	say(&alice, HELLO, "hello");
	listen_to(&alice, HELLO, &hello);
	report("the receive for alice's hello:", &hello, "alice's hello");

	printf("  alice is removed, with her news unread and a receive posted for her result\n");
	listen_to(&alice, RESULT, &alice_result);
	MUST(fi_av_remove(hub.av, &alice.index, 1, 0));
	node_close(&alice.node);

	join(&carol);
	say(&carol, NEWS, "news");
	say(&carol, RESULT, "result");
	listen_to(&carol, NEWS, &carol_news);
	listen_to(&carol, RESULT, &carol_result);
	listen_to(&bob, NEWS, &bob_news);
	report("the receive for alice's result:", &alice_result, "cancelled");
	report("the receive for carol's news:", &carol_news, "carol's news");
	report("the receive for carol's result:", &carol_result, "carol's result");
	report("the receive for bob's news:", &bob_news, "bob's news");
	printf("  %u of 5 receives went wrong\n", mixups);

	node_close(&carol.node);
	node_close(&bob.node);
	node_close(&hub);
	return strict && mixups;
}
