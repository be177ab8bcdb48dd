/*
 * The extension's snapshots of one peer, and its lists of them. They belong to no other object, and
 * may outlive them all.
 */
#ifndef TIDE_API_SNAPSHOT_H
#define TIDE_API_SNAPSHOT_H

#include "api/peer_status.h"

int tide_snapshot_open(const struct tide_peer_status *status, struct fid **fid);

/* Needs the lock of the endpoint's worker. */
int tide_snapshot_open_list(const struct tide_ep *ep, struct fid **fid, size_t *count);

/* Whether the object is a snapshot, or a list of them. */
bool tide_is_snapshot(const struct fid *fid);

/* fi_tide_peer_get, fi_tide_peer_name and fi_tide_peer_at. */
int tide_snapshot_get(struct fid *fid, uint32_t key, uint64_t *value);
int tide_snapshot_name(struct fid *fid, void *name, size_t *size);
int tide_snapshot_at(struct fid *fid, size_t position, struct fid **snapshot);

#endif
