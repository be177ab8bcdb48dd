/* A node is an endpoint with its domain, AV and queues, in the test's process or in a peer's. */
#ifndef HARNESS_NODE_H
#define HARNESS_NODE_H

#include <netinet/in.h>
#include <stdatomic.h>
#include <sys/types.h>

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_tide.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "contract/harness/check.h"
#include "contract/harness/process.h"

#define TEST_VERSION FI_VERSION(1, 17)
#define DEFAULT_CAPS                                                                               \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_SOURCE | FI_MULTI_RECV)
#define EVENTS_MAX 64
#define STRAYS_MAX 64
#define ARGUMENT_MAX 8192

union name {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* Zero means the default throughout. Strings must be literals or in shared memory. */
struct config {
	uint32_t version;
	uint64_t caps;		     /* DEFAULT_CAPS */
	enum fi_ep_type type;	     /* FI_EP_RDM */
	const char *host;	     /* test_address() */
	uint16_t port;		     /* any */
	enum fi_threading threading; /* as TIDE_TEST_THREADING says */
	enum fi_progress progress;   /* FI_PROGRESS_MANUAL */
	enum fi_av_type av_type;
	enum fi_cq_format format; /* FI_CQ_FORMAT_TAGGED; hold a node that has another */
	enum fi_wait_obj wait;	  /* of the CQ, the EQ and the counters */
	int mr_mode, rx_ctx_bits;
	size_t tx_size, cq_size, av_count;
	uint64_t tx_flags, rx_flags; /* op_flags */
	uint64_t av_flags;
	bool selective; /* binds the CQ with FI_SELECTIVE_COMPLETION */
	bool counters;
	bool notices;
	bool srx;	     /* receives through a shared context */
	bool bare;	     /* no endpoint: the test makes its own, with node_enable */
	struct node *beside; /* shares that node's process, domain, AV and, if `srx`, context */
	void (*adjust)(struct fi_info *hints);
};
#define CONFIG(...) ((struct config){__VA_ARGS__})

struct completion {
	struct fi_cq_err_entry entry; /* err is 0 for a success */
	fi_addr_t source;
	union name sender; /* the err_data of an FI_SOURCE_ERR entry */
	uint64_t order;	   /* its place among the node's completions */
};

/* An entry of the EQ: a notice, a connection event, or an error (type 0). */
struct event {
	uint32_t type;
	int err;
	size_t size; /* of the entry, or of an error's data */
	fid_t fid;
	union {
		struct fi_tide_notice notice;
		uint8_t bytes[512]; /* a struct fi_eq_cm_entry, or an error's data */
	};
};

struct node {
	struct config config;
	pid_t pid;
	union name name;
	size_t name_size;

	/* These mean something only in the node's own process. */
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_eq *eq;
	struct fid_cq *cq;
	struct fid_cntr *tx_counter, *rx_counter;
	struct fid_pep *listener;
	struct fid_ep *srx, *ep;
	struct fid_ep *rx; /* where receives are posted: srx, or else ep */

	/* What node_drive has read. Strays are completions without a context. Both are rings. */
	struct event events[EVENTS_MAX];
	struct completion strays[STRAYS_MAX];
	atomic_size_t event_count, stray_count;
	size_t events_seen, strays_seen;

	/* The harness's own. */
	struct peer_process *process;
	struct node *next;
	struct op *ops;
	struct region *regions;
	uint64_t completions;
	bool open, held;
};

/* Closes an object if it is open. A test may do that to a node's objects before the node ends. */
#define CLOSE(object) ((object) ? CHECK_OK(fi_close(&(object)->fid)) : (void) 0, (object) = NULL)

const char *test_address(void);
enum fi_tide_path expected_path(void);
struct fi_info *hints_for(struct config config);

struct node *node_open(struct config config);
struct node *node_spawn(struct config config);

/* An orderly end. A peer's process exits with its last node, and must do so cleanly. */
void node_close(struct node *node);
void nodes_close_all(void);

/* A step for node_call or node_start that closes the endpoint alone. */
void close_endpoint(struct node *node, void *unused);

/* The peer calls exit with everything open. node_reap waits for its status, which must be 0. */
void node_exit(struct node *node);
void node_reap(struct node *node);

/* Each returns once the signal has taken effect. */
void node_stop(struct node *node);
void node_continue(struct node *node);
void node_kill(struct node *node);

/* Opens the node again at its address, with an empty AV. A live peer is killed first. */
void node_restart(struct node *node);

/*
 * A held node keeps running, but its queues are read only by node_drive or by the test itself. Its
 * provider takes input in by itself after an eighth of the sender's linger. So every test starts
 * with a linger that outlasts it, and a close that waits for that fails by the test's deadline.
 * For the same reason it starts with FI_TIDE_PASSIVE_TARGETS off, unless that is in the
 * environment.
 */
#define LONG_LINGER_MS (10 * DEADLINE_MS)
void node_hold(struct node *node, bool held);

/* Binds the node's AV, queues and context to an endpoint, enables it and makes it node->ep. */
void node_enable(struct node *node, struct fid_ep *ep);

/* Makes that object's address the node's name. */
void node_name(struct node *node, struct fid *fid);

/*
 * Runs a step in the node's process. The `size` bytes at `argument` are copied there and back.
 * node_start returns at once (for peers only), and node_finish waits for that step.
 */
typedef void step_fn(struct node *node, void *argument);
void node_call(struct node *node, step_fn *step, void *argument, size_t size);
void node_start(struct node *node, step_fn *step, const void *argument, size_t size);
bool node_busy(const struct node *node);
void node_finish(struct node *node, void *argument, size_t size);

/* Reads one node's CQ and EQ until they are empty, held or not. */
void node_drive(struct node *node);

/* The same for every node of this process that is not held. Peers do it whenever they are idle. */
void drive(void);
void drive_for(unsigned ms); /* scaled */

#define AWAIT_AT(site, condition, what)                                                            \
	for (struct deadline await_ = deadline_in(DEADLINE_MS);                                    \
	     !(condition) && (drive(), !(condition));)                                             \
	deadline_check(site, &await_, what)
#define AWAIT(condition) AWAIT_AT(HERE, condition, #condition)

#endif
