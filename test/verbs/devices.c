#include "devices.h"

#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ROCE_PORT "4791"

void need_emulator(void)
{
	if (!getenv("SOFTRDMA_GUEST"))
		skip_test("needs the emulator's two devices");
}

struct node *spawn_on(int device, struct config config)
{
	need_emulator();
	setting("FI_TIDE_IFACE", device ? "veth1" : "veth0");
	config.host = device ? "192.0.2.2" : "192.0.2.1";
	return node_spawn(config);
}

struct pair pair_on_two_devices(void)
{
	struct node *self = spawn_on(0, CONFIG(.notices = true));

	return pair_link(self, spawn_on(1, CONFIG(.notices = true)));
}

struct pair connection_on_two_devices(void)
{
	struct node *client = spawn_on(0, CM_CLIENT);

	return cm_advance(client, spawn_on(1, CM_SERVER), CM_CONNECTED);
}

bool is_on(struct pair pair, enum fi_tide_path path)
{
	return peer_value(pair.self, 0, FI_TIDE_PEER_PATH) == path &&
	       peer_value(pair.peer, 0, FI_TIDE_PEER_PATH) == path;
}

void load_until_on(struct pair pair, enum fi_tide_path path)
{
	struct stream out = {pair.self, pair.peer, .random = 3};
	struct stream in = {pair.peer, pair.self, .random = 4};

	AWAIT((stream_step(&out), stream_step(&in), is_on(pair, path)));
	stream_finish(&out);
	stream_finish(&in);
}

static void run_nft(void *commands)
{
	execlp("nft", "nft", (const char *) commands, NULL);
	CHECK(false, "cannot run nft");
}

static void filter(const char *commands)
{
	CHECK_TRUE(getenv("SOFTRDMA_GUEST"));
	CHECK_OK(process_wait(process_spawn(run_nft, (void *) commands), 0));
}

void fabric_cut(void)
{
	filter("add table ip cut; add chain ip cut in { type filter hook input priority 0; }; "
	       "add rule ip cut in udp dport " ROCE_PORT " drop");
}

void fabric_admit_only_marked(void)
{
	filter("add table ip cut; add chain ip cut in { type filter hook input priority 0; }; "
	       "add rule ip cut in ip saddr 192.0.2.1 ip dscp af21 accept; "
	       "add rule ip cut in ip saddr 192.0.2.2 ip dscp af11 accept; "
	       "add rule ip cut in udp dport " ROCE_PORT " drop");
}

void fabric_heal(void)
{
	filter("delete table ip cut");
}

/* Once an interface has been down under load, Soft-RoCE connects nobody again, not even rping. */
void cable_pull(void)
{
	filter("add table ip cut; add chain ip cut in { type filter hook input priority 0; }; "
	       "add rule ip cut in ip saddr 192.0.2.0/24 drop");
}

/* The number after `label` at the start of a line. */
static uint64_t number_in(const char *path, const char *label)
{
	FILE *file = fopen(path, "re");
	char line[256];
	bool found = false;

	CHECK(file, "cannot open %s", path);
	while (!found && fgets(line, sizeof(line), file))
		found = !strncmp(line, label, strlen(label));
	fclose(file);
	CHECK(found, "%s has no line %s", path, label);
	return strtoull(line + strlen(label), NULL, 10);
}

static uint64_t sends_received_by(int device)
{
	char path[80];

	snprintf(path, sizeof(path), "/sys/class/infiniband/rxe%d/ports/1/hw_counters/rdma_recvs",
		 device);
	return number_in(path, "");
}

uint64_t sends_received(void)
{
	return sends_received_by(0) + sends_received_by(1);
}

size_t pinned_bytes(struct node *node)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/status", node->pid);
	return number_in(path, "VmPin:") * KIB;
}

/* Capabilities belong to threads, so this must come before the provider starts its own. */
void without_privilege_to_lock(struct fi_info *hints)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	(void) hints;
	CHECK_OK(syscall(SYS_capget, &header, sets));
	sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
	CHECK_OK(syscall(SYS_capset, &header, sets));
}

void limit_locked_memory(struct node *node, size_t bytes)
{
	struct rlimit limit;

	CHECK_OK(prlimit(node->pid, RLIMIT_MEMLOCK, NULL, &limit));
	limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
	CHECK_OK(prlimit(node->pid, RLIMIT_MEMLOCK, &limit, NULL));
}

void needs_lockable(size_t bytes)
{
	struct rlimit limit;

	CHECK_OK(getrlimit(RLIMIT_MEMLOCK, &limit));
	if (limit.rlim_cur < bytes)
		skip_test("needs a higher memlock limit");
}
