#include "contract/net/hosts.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SKIPPED 77
#define COMMAND_MAX 1024

/* Each host is kept by an idle process. Without root, both are in the first's user namespace. */
struct hosts {
	pid_t keepers[2];
	atomic_int ready, refused;
	int chosen;	 /* the host that the next process joins */
	char domain[64]; /* what its hints name, if anything */
	char command[COMMAND_MAX];
};

/* The hook that moves a node has no argument, so it finds this through the environment. */
#define HOSTS_VARIABLE "FI_TEST_HOSTS"
static struct hosts *hosts;

static bool join(pid_t keeper, const char *kind)
{
	char path[64];
	bool joined;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/ns/%s", keeper, kind);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	joined = fd >= 0 && !setns(fd, 0);
	if (fd >= 0)
		close(fd);
	return joined;
}

static bool join_users(const struct hosts *shared)
{
	return !geteuid() || join(shared->keepers[0], "user");
}

static bool become_root(void)
{
	uid_t user = geteuid();
	FILE *map;

	if (!user)
		return true;
	if (unshare(CLONE_NEWUSER))
		return false;
	map = fopen("/proc/self/uid_map", "we");
	return map && (fprintf(map, "0 %u 1\n", user), !fclose(map));
}

static void keep(void *argument)
{
	struct hosts *shared = argument;

	if ((shared->ready ? join_users(shared) : become_root()) && !unshare(CLONE_NEWNET))
		shared->ready++;
	else
		shared->refused++;
	for (;;)
		pause();
}

static void enter(const struct hosts *shared)
{
	CHECK_TRUE(join_users(shared) && join(shared->keepers[shared->chosen], "net"));
}

static void run_command(void *argument)
{
	const struct hosts *shared = argument;

	enter(shared);
	execlp("sh", "sh", "-ec", shared->command, NULL);
	CHECK(false, "cannot run sh");
}

static bool succeeds(int host, const char *command)
{
	hosts->chosen = host;
	CHECK_TRUE(snprintf(hosts->command, COMMAND_MAX, "PATH=$PATH:/usr/sbin:/sbin\n%s",
			    command) < COMMAND_MAX);
	return !process_wait(process_spawn(run_command, hosts), 0);
}

void host_run(int host, const char *command)
{
	CHECK(succeeds(host, command), "this failed on host %d: %s", host, command);
}

static _Noreturn void skip(const char *reason)
{
	printf("%s\n", reason);
	fflush(stdout);
	_exit(SKIPPED);
}

void hosts_open(const char *prelude)
{
	char command[COMMAND_MAX / 2];

	hosts = shared_alloc(sizeof(*hosts));
	for (int host = 0; host < 2; host++) {
		hosts->keepers[host] = process_spawn(keep, hosts);
		SPIN_UNTIL(hosts->refused || hosts->ready > host);
		if (hosts->refused)
			skip("this user may not make network namespaces");
	}
	if (!succeeds(0, "ip link add probe type veth; ip link delete probe; nft flush ruleset"))
		skip("ip, nft or veth devices are not available");

	for (int host = 0; prelude && host < 2; host++)
		host_run(host, prelude);
	snprintf(command, sizeof(command),
		 "for cable in first second; do\n"
		 "	ip link add name $cable type veth peer name $cable netns %d\n"
		 "done",
		 hosts->keepers[1]);
	host_run(0, command);
	for (int host = 0; host < 2; host++) {
		snprintf(command, sizeof(command),
			 "ip address add 192.0.2.%d/24 dev first\n"
			 "ip address add 198.51.100.%d/24 dev second\n"
			 "for device in lo first second; do ip link set dev $device up; done",
			 host + 1, host + 1);
		host_run(host, command);
	}
	/* The kernel reports a carrier a little later. */
	for (int host = 0; host < 2; host++)
		SPIN_UNTIL(succeeds(host, "ip link show dev first | grep -q 'state UP'\n"
					  "ip link show dev second | grep -q 'state UP'"));
}

void hosts_move(int host, const char *interface)
{
	char command[COMMAND_MAX / 2];

	snprintf(command, sizeof(command), "ip link set dev %s netns %d", interface,
		 hosts->keepers[!host]);
	host_run(host, command);
}

static void move_to_host(struct fi_info *hints)
{
	const char *address = getenv(HOSTS_VARIABLE);
	const struct hosts *shared;

	CHECK_TRUE(address);
	shared = (const struct hosts *) (uintptr_t) strtoull(address, NULL, 16);
	enter(shared);
	if (*shared->domain)
		hints->domain_attr->name = strdup(shared->domain);
}

struct config host_config(int host, const char *source, const char *domain)
{
	char address[32];

	snprintf(address, sizeof(address), "%jx", (uintmax_t) (uintptr_t) hosts);
	setting(HOSTS_VARIABLE, address);
	hosts->chosen = host;
	snprintf(hosts->domain, sizeof(hosts->domain), "%s", domain ? domain : "");
	return CONFIG(.notices = true, .host = source, .adjust = move_to_host);
}

struct node *host_spawn(int host)
{
	return node_spawn(host_config(host, "0.0.0.0", NULL));
}

void hosts_block(const char *interface)
{
	char command[COMMAND_MAX / 2];

	snprintf(command, sizeof(command),
		 "nft 'add table inet cut; add chain inet cut in { type filter hook input priority "
		 "0; }; add rule inet cut in iifname %s drop'",
		 interface ? interface : "!= lo");
	for (int host = 0; host < 2; host++)
		host_run(host, command);
}

void hosts_heal(void)
{
	for (int host = 0; host < 2; host++)
		host_run(host, "nft flush ruleset");
}
