/* The RDMA devices under a test: their counters, faults between them, and locked memory. */
#ifndef DEVICES_H
#define DEVICES_H

#include "contract/cm/fixture.h"

/* Skips the test anywhere else. */
void need_emulator(void);

/*
 * A node in a process of its own, on the emulator's first or second device. Only there may a test
 * cut the fabric; anywhere else this skips it.
 */
struct node *spawn_on(int device, struct config config);

/* One on each device, linked or connected. */
struct pair pair_on_two_devices(void);
struct pair connection_on_two_devices(void);

bool is_on(struct pair pair, enum fi_tide_path path);
#define expect_on(pair, path) AWAIT(is_on(pair, path))

/* Keeps checked traffic going both ways until both ends are on that path. */
void load_until_on(struct pair pair, enum fi_tide_path path);

/* Drops every RDMA packet between the two devices in silence, and spares TCP. */
void fabric_cut(void);
void fabric_heal(void);

/* Drops TCP too, until fabric_heal. */
void cable_pull(void);

/* Drops every RDMA packet but those marked AF21 from the first device, and AF11 from the second. */
void fabric_admit_only_marked(void);

/* How many sends the emulator's two devices have received. */
uint64_t sends_received(void);

size_t pinned_bytes(struct node *node);

/* As a config's `adjust`: makes the memlock limit bind the node, even if it is root's. */
void without_privilege_to_lock(struct fi_info *hints);
void limit_locked_memory(struct node *node, size_t bytes);

/* Skips the test if the memlock limit is lower. */
void needs_lockable(size_t bytes);

#endif
