/* One tagged endpoint on loopback, with all that it needs. FI_PROVIDER picks the provider. */
#ifndef TIDE_EXAMPLES_NODE_H
#define TIDE_EXAMPLES_NODE_H

#include <netinet/in.h>
#include <stdbool.h>

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

struct node {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct sockaddr_in name;
};

/* Ends the program, naming the call, if it returns an error. */
#define MUST(call) must((call), #call)
void must(ssize_t result, const char *call);
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A monotonic clock, in seconds. */
double now(void);

/* Port 0 takes any that is free. */
void node_open(struct node *node, uint16_t port);
void node_close(struct node *node);
fi_addr_t node_insert(struct node *node, const struct sockaddr_in *name);

/* Drives progress, and takes the next completion, good or bad, if there is one. */
bool node_poll(struct node *node, struct fi_cq_err_entry *completion);

#endif
