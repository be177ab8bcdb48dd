/* Completion queues and counters as libfabric objects. */
#ifndef TIDE_API_CQ_H
#define TIDE_API_CQ_H

#include "api/domain.h"
#include "proto/core/cq.h"

int tide_fid_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **fid,
		     void *context);
int tide_fid_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **fid,
		       void *context);

/* NULL unless the object is one of that kind, in that domain. */
struct tide_cq *tide_cq_in(const struct tide_domain *domain, struct fid *fid);
struct tide_cntr *tide_cntr_in(const struct tide_domain *domain, struct fid *fid);

/* FI_WAIT_UNSPEC gets its descriptor when that is first needed, since it slows every wake-up. */
int tide_wait_fd_prepare(struct tide_waitable *waitable, enum fi_wait_obj wait_obj);

/* FI_GETWAIT and FI_GETWAITOBJ, for a queue or a counter. */
int tide_waitable_control(struct tide_waitable *waitable, enum fi_wait_obj wait_obj, int command,
			  void *argument);

int tide_cq_trywait(struct fid *fid);
int tide_cntr_trywait(struct fid *fid);

/* Ends a call that polled, and gives the core away if polling has long found nothing. */
TIDE_INLINE void tide_leave_polling(struct tide_progress *leader, bool found)
{
	bool idle = false;

	if (found)
		leader->idle_passes = 0;
	else
		idle = tide_progress_idles(leader);
	tide_progress_leave(leader);
	if (tide_unlikely(idle))
		tide_idle_yield(leader);
}

#endif
