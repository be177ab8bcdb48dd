/* Completion queues and counters as libfabric objects. */
#ifndef TIDE_API_CQ_H
#define TIDE_API_CQ_H

#include "api/domain.h"
#include "proto/core/cq.h"

int tide_fid_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **fid,
		     void *context);
int tide_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **fid,
		   void *context);

/* NULL unless the object is one of that kind, in that domain. */
struct tide_cq *tide_cq_in(const struct tide_domain *domain, struct fid *fid);
struct tide_counter *tide_counter_in(const struct tide_domain *domain, struct fid *fid);

/* FI_WAIT_UNSPEC gets its descriptor when that is first needed, since it slows every wake-up. */
int tide_wait_fd_prepare(struct tide_waitable *waitable, enum fi_wait_obj wait_obj);

/* FI_GETWAIT and FI_GETWAITOBJ, for a queue or a counter. */
int tide_waitable_control(struct tide_waitable *waitable, enum fi_wait_obj wait_obj, int command,
			  void *argument);

int tide_cq_trywait(struct fid *fid);
int tide_cntr_trywait(struct fid *fid);

/* Ends a call that polled, and gives the core away if polling has long found nothing. */
TIDE_INLINE void tide_leave_polling(struct tide_worker *worker, bool found)
{
	bool idle = false;

	if (found)
		worker->idle_passes = 0;
	else
		idle = tide_worker_idles(worker);
	tide_worker_leave(worker);
	if (tide_unlikely(idle))
		tide_idle_yield(worker);
}

#endif
