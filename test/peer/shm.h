/* libfabric's own shm: one endpoint that feeds tide's context, and others that send to it. */
#ifndef PEER_SHM_H
#define PEER_SHM_H

#include "owner.h"

#define SENDERS_MAX 3

struct shm {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *srx; /* the feeder's alone */
	struct fid_ep *ep;
	char name[256];
	fi_addr_t at_feeder; /* a sender's address in the feeder's own AV */
	size_t unfinished;   /* a sender's sends */
	bool held;	     /* it makes no progress */
};

/* All in this process, so that a test decides when each of them moves. */
struct scene {
	struct owner owner;
	struct node *node;
	struct shm feeder;
	struct shm senders[SENDERS_MAX];
	size_t sender_count;
};

void scene_open(struct scene *scene, struct config config);
void scene_close_feeder(struct scene *scene);
void scene_close(struct scene *scene);

/* A sender that the feeder does not know. */
struct shm *scene_add_unknown_peer(struct scene *scene);

/* Tells the feeder that the sender has that index in tide's AV. */
void scene_introduce(struct scene *scene, struct shm *sender, fi_addr_t index);

/* A sender that is in both AVs. */
struct shm *scene_add_sender(struct scene *scene, fi_addr_t index);

/* One round of progress for everything that is not held. */
void scene_drive(struct scene *scene);

#define SCENE_AWAIT(scene, condition) AWAIT((scene_drive(scene), (condition)))

/* Posts a send. The operation only owns the buffer: shm->unfinished shows its end. */
void shm_post(struct scene *scene, struct shm *sender, struct xfer xfer);

/* The same, and gives the feeder one look at it. */
void shm_send(struct scene *scene, struct shm *sender, struct xfer xfer);

/* Drives the scene until the receive has ended, and returns it. */
struct op *scene_finish(struct scene *scene, struct op *op);

#endif
