/* The fabric: the parent of domains, event queues and passive endpoints. */
#ifndef TIDE_API_FABRIC_H
#define TIDE_API_FABRIC_H

#include <pthread.h>
#include <stdatomic.h>

#include "api/fid.h"
#include "api/info_offer.h"
#include "util/list.h"
#include "util/process.h"

struct tide_fabric {
	struct fid_fabric fid;
	const char *name; /* NULL if it was opened without one */
	uint32_t version; /* of the API, as the application asked for it */
	unsigned generation;
	atomic_size_t users;
	pthread_mutex_t mutex; /* guards the lists and the requests; taken after a worker's lock */
	struct tide_list peps;
	struct tide_list requests;
};

int tide_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid, void *context);

/* Makes hints that refer to an open fabric name it. False if it is not one that they fit. */
bool tide_fabric_narrow_hints(struct tide_hints *hints);

static inline struct tide_fabric *tide_fabric_of(struct fid_fabric *fid)
{
	return tide_container(fid, struct tide_fabric, fid);
}

/* Whether this is a forked child's copy, which must not be touched. */
static inline bool tide_fabric_inherited(const struct tide_fabric *fabric)
{
	return fabric->generation != tide_process_generation();
}

#endif
