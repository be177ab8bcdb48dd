/*
 * Two hosts, each a network namespace that ends with the test, joined by two cables:
 *
 *	host 0			host 1
 *	first	192.0.2.1	first	192.0.2.2
 *	second	198.51.100.1	second	198.51.100.2
 */
#ifndef FAULT_HOSTS_H
#define FAULT_HOSTS_H

#include "contract/link/fixture.h"

/*
 * Where the system does not allow them, this says so and exits with 77, which means skipped.
 * `prelude` is run on each host before it gets its cables.
 */
void hosts_open(const char *prelude);

/* Runs a shell command there, which must succeed. */
void host_run(int host, const char *command);

/* Moves an interface from that host to the other. */
void hosts_move(int host, const char *interface);

/* A node with notices on, which listens on all of its host's interfaces. */
struct node *host_spawn(int host);

/* A configuration for a node there. Its hints get the source address and, if any, the domain. */
struct config host_config(int host, const char *source, const char *domain);

/* Makes both hosts drop in silence all that arrives by an interface, or by any if it is NULL. */
void hosts_block(const char *interface);
void hosts_heal(void);

#endif
