/*
 * Many unprivileged endpoints on this host, the *members*, talk at once under a limit on
 * descriptors.
 *
 * In a *star*, the peers all dial one hub, then the hub dials them all, and then both sides send.
 * Only the hub has the limit, and its peers share a few processes. In a *mesh*, each member is a
 * process with the limit, and sends to every other. Every message is checked, and so is its order,
 * the path of its link, and that the application can still open a file.
 */
#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_ext_tide.h>
#include <rdma/fi_tagged.h>

#define NOBODY 65534
#define DEADLINE_SECONDS 300
#define HUB 0U
#define STAR_PROCESSES 9
#define PAYLOADS 4093 /* each is the pattern from another offset */
#define LONGEST 70000
#define FDS_AT_ONCE 128
#define FULL_FLIGHT_MS 300

/* One round's messages from one process to another. They share a tag, so only order tells them. */
static const size_t sizes[] = {8, LONGEST, 1000};
#define MESSAGES (sizeof(sizes) / sizeof(sizes[0]))

struct receive {
	unsigned from, to;
	size_t size;
	const uint8_t *expected;
	uint8_t bytes[];
};

static struct {
	pthread_barrier_t barrier;
	atomic_bool sending;
	atomic_size_t received;
	atomic_size_t on_path; /* messages whose link was still up, and on the expected path */
	struct sockaddr_in names[];
} * shared;

static bool star;
static unsigned members, processes, self;
static enum fi_tide_path path;
static uint8_t pattern[PAYLOADS + LONGEST];
static struct fid_cq *cq;
static struct fid_ep *eps[UINT16_MAX + 1]; /* by member; NULL for those of other processes */
static size_t unfinished;

static void must(ssize_t ret, const char *what)
{
	if (ret < 0)
		errx(EXIT_FAILURE, "process %u: %s: %s", self, what, fi_strerror((int) -ret));
}

static struct fi_info *find_provider(void)
{
	struct fi_info *hints = fi_allocinfo(), *info;

	must(hints ? 0 : -FI_ENOMEM, "fi_allocinfo");
	hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup("tide");
	must(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &info),
	     "fi_getinfo");
	fi_freeinfo(hints);
	return info;
}

static unsigned process_of(unsigned member)
{
	return star && member != HUB ? 1 + member % (processes - 1) : member;
}

static void open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_av *av,
			  unsigned member)
{
	size_t size = sizeof(shared->names[member]);
	struct fid_ep *ep;

	must(fi_endpoint(domain, info, &ep, NULL), "fi_endpoint");
	must(fi_ep_bind(ep, &av->fid, 0), "binding the AV");
	must(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV), "binding the CQ");
	must(fi_enable(ep), "fi_enable");
	must(fi_getname(&ep->fid, &shared->names[member], &size), "fi_getname");
	eps[member] = ep;
}

static void open_endpoints(struct fi_info *info)
{
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_UNSPEC};
	size_t known = star && self != HUB ? 1 : members;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;

	must(fi_fabric(info->fabric_attr, &fabric, NULL), "fi_fabric");
	must(fi_domain(fabric, info, &domain, NULL), "fi_domain");
	must(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL), "the AV");
	must(fi_cq_open(domain, &cq_attr, &cq, NULL), "the CQ");
	for (unsigned member = 0; member < members; member++) {
		if (process_of(member) == self)
			open_endpoint(domain, info, av, member);
	}
	pthread_barrier_wait(&shared->barrier);
	must(fi_av_insert(av, shared->names, known, NULL, 0, NULL), "fi_av_insert");
}

static bool sends(unsigned from, unsigned to, unsigned round)
{
	if (from == to || (star && from != HUB && to != HUB))
		return false;
	return !star || round == 2 || (round == 1) == (from == HUB);
}

static const uint8_t *payload(unsigned from, unsigned to, unsigned round, size_t number)
{
	return pattern + (((size_t) from * 7 + to) * 16 + round * MESSAGES + number) % PAYLOADS;
}

static void check_path(unsigned from, unsigned to)
{
	struct fid *snapshot;
	uint64_t state, found;

	must(fi_tide_peer_query(eps[to], from, 0, &snapshot), "fi_tide_peer_query");
	must(fi_tide_peer_get(snapshot, FI_TIDE_PEER_STATE, &state), "the state");
	must(fi_tide_peer_get(snapshot, FI_TIDE_PEER_PATH, &found), "the path");
	must(fi_close(snapshot), "closing a snapshot");
	if (state != FI_TIDE_LINK_UP)
		return;
	if (found != path)
		errx(EXIT_FAILURE, "the link from %u to %u is on the wrong path", from, to);
	shared->on_path++;
}

static void check_receive(struct receive *receive, size_t size)
{
	int file = dup(STDERR_FILENO);

	if (file < 0)
		err(EXIT_FAILURE, "process %u cannot open a file", self);
	close(file);
	if (size != receive->size || memcmp(receive->bytes, receive->expected, size) != 0)
		errx(EXIT_FAILURE, "member %u has a wrong message from %u", receive->to,
		     receive->from);
	check_path(receive->from, receive->to);
	shared->received++;
	free(receive);
}

static void await_completion(void)
{
	struct fi_cq_err_entry error = {0};
	struct fi_cq_msg_entry entry;
	ssize_t ret = fi_cq_sread(cq, &entry, 1, NULL, -1);

	if (ret == -FI_EAGAIN)
		return;
	if (ret == -FI_EAVAIL && fi_cq_readerr(cq, &error, 0) == 1)
		ret = -error.err;
	must(ret, "a transfer");
	unfinished--;
	if (entry.op_context)
		check_receive(entry.op_context, entry.len);
}

static void post_receive(unsigned from, unsigned to, unsigned round, size_t number)
{
	struct receive *receive = malloc(sizeof(*receive) + sizes[number]);

	if (!receive)
		err(EXIT_FAILURE, "malloc");
	*receive = (struct receive){from, to, sizes[number], payload(from, to, round, number)};
	must(fi_trecv(eps[to], receive->bytes, receive->size, NULL, from, 0, 0, receive),
	     "fi_trecv");
	unfinished++;
}

static void post_send(unsigned from, unsigned to, unsigned round, size_t number)
{
	must(fi_tsend(eps[from], payload(from, to, round, number), sizes[number], NULL, to, 0,
		      NULL),
	     "fi_tsend");
	unfinished++;
}

static void post_all(unsigned round, bool sending)
{
	for (unsigned own = 0; own < members; own++) {
		for (unsigned peer = 0; eps[own] && peer < members; peer++) {
			unsigned from = sending ? own : peer, to = sending ? peer : own;

			for (size_t i = 0; i < MESSAGES && sends(from, to, round); i++)
				(sending ? post_send : post_receive)(from, to, round, i);
		}
	}
}

/* A process that is through waits at the barrier, and so answers its peers with no call. */
static void talk(unsigned round)
{
	post_all(round, false);
	pthread_barrier_wait(&shared->barrier);
	shared->sending = true;
	post_all(round, true);
	while (unfinished)
		await_completion();
}

static _Noreturn void take_part(struct fi_info *info, pid_t parent)
{
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
		_exit(EXIT_FAILURE);
	open_endpoints(info);
	for (unsigned round = 0; round < (star ? 3 : 1); round++)
		talk(round);
	pthread_barrier_wait(&shared->barrier);
	for (unsigned member = 0; member < members; member++)
		must(eps[member] ? fi_close(&eps[member]->fid) : 0, "fi_close");
	_exit(EXIT_SUCCESS);
}

static unsigned number(const char *text)
{
	char *end;
	unsigned long value = strtoul(text, &end, 10);

	if (*end || value < 2 || value > UINT16_MAX)
		errx(2, "'%s' is not a number from 2 to %u", text, UINT16_MAX);
	return (unsigned) value;
}

/* The soft limit is for all but a star's peers, which get the hard one back. */
static void limit_descriptors(rlim_t descriptors)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		err(EXIT_FAILURE, "getrlimit");
	limit.rlim_cur = descriptors < limit.rlim_max ? descriptors : limit.rlim_max;
	if (setrlimit(RLIMIT_NOFILE, &limit))
		err(EXIT_FAILURE, "setrlimit");
}

/* Root may have any number of descriptors in flight. In a user namespace it is not really root. */
static void confine(unsigned descriptors)
{
	limit_descriptors(descriptors);
	if (!geteuid() && setuid(NOBODY))
		printf("# cannot become the user %u\n", NOBODY);
}

static void share_memory(void)
{
	pthread_barrierattr_t attr;

	shared = mmap(NULL, sizeof(*shared) + members * sizeof(*shared->names),
		      PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		err(EXIT_FAILURE, "mmap");
	pthread_barrierattr_init(&attr);
	pthread_barrierattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&shared->barrier, &attr, processes);
}

/*
 * Puts as many descriptors in flight as the kernel allows this user, until the socket that it
 * returns is closed. So a small mesh meets what a large one does.
 */
static int fill_flight(void)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(FDS_AT_ONCE * sizeof(int))];
	} rights = {.header = {CMSG_LEN(FDS_AT_ONCE * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
	struct msghdr message = {.msg_iov = &(struct iovec){"", 1},
				 .msg_iovlen = 1,
				 .msg_control = &rights,
				 .msg_controllen = sizeof(rights)};
	int ends[2], file = memfd_create("crowd", 0);

	if (file < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends))
		err(EXIT_FAILURE, "cannot make descriptors to pass");
	for (size_t i = 0; i < FDS_AT_ONCE; i++)
		memcpy(rights.bytes + CMSG_LEN(i * sizeof(file)), &file, sizeof(file));
	while (sendmsg(ends[0], &message, 0) > 0)
		;
	if (errno != ETOOMANYREFS)
		printf("# the kernel has not refused descriptors in flight\n");
	close(file);
	close(ends[0]);
	return ends[1];
}

static void run_all(struct fi_info *info)
{
	int status, in_flight = star ? -1 : fill_flight();
	pid_t parent = getpid();

	for (self = 0; self < processes; self++) {
		pid_t child = fork();

		if (child < 0)
			err(EXIT_FAILURE, "fork");
		if (!child) {
			close(in_flight);
			if (star && self != HUB)
				limit_descriptors(RLIM_INFINITY);
			take_part(info, parent);
		}
	}
	alarm(DEADLINE_SECONDS);
	while (!star && !shared->sending && !waitpid(-1, NULL, WNOHANG))
		usleep(1000);
	usleep(FULL_FLIGHT_MS * 1000);
	close(in_flight);
	while (wait(&status) > 0) {
		if (status)
			errx(EXIT_FAILURE, "a process ended with the status %#x", status);
	}
}

int main(int argc, char **argv)
{
	struct fi_info *info;
	size_t expected;
	uint32_t random = 1;

	if (argc != 5 || (strcmp(argv[1], "star") != 0 && strcmp(argv[1], "mesh") != 0) ||
	    (strcmp(argv[4], "shm") != 0 && strcmp(argv[4], "tcp") != 0))
		errx(2, "usage: crowd star|mesh PEERS DESCRIPTORS shm|tcp");
	setvbuf(stdout, NULL, _IOLBF, 0);
	star = !strcmp(argv[1], "star");
	members = number(argv[2]) + star;
	processes = star && members > STAR_PROCESSES ? STAR_PROCESSES : members;
	path = strcmp(argv[4], "shm") ? FI_TIDE_PATH_TCP : FI_TIDE_PATH_SHM;
	/* TCP is always allowed, so that a local link which settles on it is found out. */
	setenv("FI_TIDE_TRANSPORTS", path == FI_TIDE_PATH_SHM ? "shm,tcp" : "tcp", 1);
	for (size_t i = 0; i < sizeof(pattern); i++) {
		random = random * 1664525 + 1013904223;
		pattern[i] = (uint8_t) (random >> 24);
	}
	info = find_provider();
	confine(number(argv[3]));
	share_memory();
	run_all(info);
	fi_freeinfo(info);

	expected = MESSAGES * (members - 1) * (star ? 4 : members);
	printf("%zu of %zu messages arrived; %zu of them found their link still up, over %s\n",
	       shared->received, expected, shared->on_path, argv[4]);
	return shared->received == expected && shared->on_path ? EXIT_SUCCESS : EXIT_FAILURE;
}
