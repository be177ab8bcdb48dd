/* A process that runs out of descriptors, forks, or may not read another's memory. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "contract/harness/objects.h"
#include "contract/link/traffic.h"

#define DESCRIPTORS_MAX 128
#define NAP_MS 200

static int hoard[DESCRIPTORS_MAX];
static size_t hoarded;

static void take_all_descriptors(struct node *node, void *unused)
{
	struct rlimit limit;

	(void) node, (void) unused;
	CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = DESCRIPTORS_MAX;
	CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
	while ((hoard[hoarded] = dup(STDERR_FILENO)) >= 0)
		hoarded++;
	CHECK_EQ(errno, EMFILE);
}

static void give_back_descriptors(struct node *node, void *count)
{
	(void) node;
	for (size_t left = *(size_t *) count; left && hoarded; left--)
		CHECK_OK(close(hoard[--hoarded]));
}

/* While the caller's thread sleeps, all the time that the process uses is the provider's. */
static void expect_no_spinning(struct node *node, void *unused)
{
	clock_t before = clock();

	(void) node, (void) unused;
	usleep(NAP_MS * 1000);
	CHECK((clock() - before) * 1000 / CLOCKS_PER_SEC < NAP_MS / 4, "the provider spins");
}

/* They come back one by one, so that each descriptor of a handshake is the missing one in turn. */
static void link_without_descriptors(bool dialling)
{
	struct pair pair = pair_up();
	struct node *starved = pair.peer, *newcomer = node_spawn(CONFIG());
	struct node *sender = dialling ? starved : newcomer;
	struct node *receiver = dialling ? newcomer : starved;
	struct op *receive = post_recv(receiver, XFER(.addr = FI_ADDR_UNSPEC, .size = SMALL));
	fi_addr_t addr = insert_peer(sender, receiver);
	size_t one = 1, all = DESCRIPTORS_MAX;
	int errors = stderr_capture(starved);
	struct op *send;

	node_call(starved, take_all_descriptors, NULL, 0);
	send = post_send(sender, XFER(.addr = addr, .size = SMALL, .seed = 1));
	expect_pending(send);
	for (unsigned spare = 0; spare < 3; spare++) {
		node_call(starved, expect_no_spinning, NULL, 0);
		expect_working(pair);
		node_call(starved, give_back_descriptors, &one, sizeof(one));
	}
	node_call(starved, give_back_descriptors, &all, sizeof(all));
	expect_done(send);
	expect_payload(receive, SMALL, 1);
	expect_alert(errors, "ulimit -n");
}

TEST(descriptors, accepting_resumes_when_they_come_back)
{
	link_without_descriptors(false);
}

TEST(descriptors, dialling_resumes_when_they_come_back)
{
	link_without_descriptors(true);
}

struct birth {
	void (*child)(void);
	pid_t pid;
};

static void fork_step(struct node *node, void *argument)
{
	struct birth *birth = argument;
	void (*child)(void) = birth->child;
	pid_t pid = fork();

	(void) node;
	CHECK_TRUE(pid >= 0);
	if (!pid) {
		child();
		_exit(0);
	}
	birth->pid = pid;
}

static void reap_step(struct node *node, void *argument)
{
	pid_t pid = ((struct birth *) argument)->pid;
	int status = -1;

	(void) node;
	AWAIT(status != -1 || waitpid(pid, &status, WNOHANG) == pid);
	CHECK_OK(status);
}

static void fork_during_traffic(void (*child)(void))
{
	struct pair pair = pair_up();
	struct stream out = {pair.self, pair.peer, .random = 1};
	struct stream in = {pair.peer, pair.self, .random = 2};
	uint64_t epoch = peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH);

	for (unsigned round = 0; round < 3; round++) {
		struct birth birth = {.child = child};

		stream_run(&out, 10);
		stream_run(&in, 10);
		node_call(pair.peer, fork_step, &birth, sizeof(birth));
		stream_run(&out, 10);
		node_call(pair.peer, reap_step, &birth, sizeof(birth));
	}
	stream_finish(&out);
	stream_finish(&in);
	expect_undisturbed(pair, epoch);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_RESUMES), 0);
}

static void child_execs(void)
{
	execlp("true", "true", NULL);
	_exit(1);
}

static void child_opens_an_endpoint(void)
{
	static struct node node;
	char byte = 0;

	objects_open(&node);
	CHECK_EQ(fi_av_insert(node.av, &node.name, 1, NULL, 0, NULL), 1);
	CHECK_OK(fi_recv(node.ep, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL));
	CHECK_OK(fi_inject(node.ep, "x", 1, 0));
	SPIN_UNTIL((objects_poll(&node), node.stray_count));
	CHECK_EQ(byte, 'x');
	objects_close(&node);
}

/* With exit, so that libfabric's destructor and the provider's run on what was inherited. */
TEST(fork, the_child_exits)
{
	fork_during_traffic(process_exit);
}

TEST(fork, the_child_execs)
{
	fork_during_traffic(child_execs);
}

TEST(fork, the_child_opens_an_endpoint)
{
	fork_during_traffic(child_opens_an_endpoint);
}

struct orphanage {
	atomic_bool born, dismissed, left;
};

static void fork_orphan(struct node *node, void *argument)
{
	struct orphanage *orphanage = *(void **) argument;

	(void) node;
	if (fork())
		return;
	orphanage->born = true;
	SPIN_UNTIL(orphanage->dismissed);
	orphanage->left = true;
	_exit(0);
}

TEST(fork, a_living_child_hides_neither_its_parents_death_nor_its_address)
{
	struct pair pair = pair_up();
	struct orphanage *orphanage = shared_alloc(sizeof(*orphanage));

	node_call(pair.peer, fork_orphan, &orphanage, sizeof(void *));
	AWAIT(orphanage->born);
	node_kill(pair.peer);
	expect_down(pair.self, FI_ECONNRESET);
	node_restart(pair.peer);
	CHECK_EQ(link_up(pair.peer, pair.self), 0);
	orphanage->dismissed = true;
	AWAIT(orphanage->left);
}

/* As a container's default profile may. It holds for every thread of the process. */
static void deny_cross_memory(struct node *node, void *unused)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};
	struct sock_fprog filter = {COUNT_OF(rules), rules};

	(void) node, (void) unused;
	CHECK_OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	CHECK_OK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter));
	CHECK_EQ(syscall(SYS_process_vm_readv, getpid(), NULL, 0, NULL, 0, 0), -1);
	CHECK_EQ(errno, EPERM);
}

static void expect_large_transfers(struct pair pair)
{
	struct region *region = region_open(pair.peer, 4 * LARGE, REMOTE_ACCESS, 1);
	struct xfer whole = {.size = region->size, .seed = 1, .key = region->key};

	expect_working(pair);
	exchange(pair.self, 0, pair.peer, 8 * LARGE);
	expect_done(post_write(pair.self, whole));
	expect_payload(post_read(pair.self, whole), whole.size, 1);
	region_close(region);
}

TEST(seccomp, large_transfers_are_intact_with_cross_memory_denied_from_the_start)
{
	struct pair pair = {node_spawn(CONFIG()), node_spawn(CONFIG())};

	node_call(pair.self, deny_cross_memory, NULL, 0);
	node_call(pair.peer, deny_cross_memory, NULL, 0);
	link_up(pair.self, pair.peer);
	expect_large_transfers(pair);
}

TEST(seccomp, large_transfers_are_intact_with_cross_memory_denied_later)
{
	struct pair pair = {node_spawn(CONFIG()), node_spawn(CONFIG())};
	struct stream stream = {pair.self, pair.peer, .addr = link_up(pair.self, pair.peer)};

	expect_large_transfers(pair);
	stream_run(&stream, 30);
	node_call(pair.peer, deny_cross_memory, NULL, 0);
	stream_run(&stream, 30);
	node_call(pair.self, deny_cross_memory, NULL, 0);
	stream_finish(&stream);
	expect_large_transfers(pair);
}
