/*
 * Tells when memory may no longer have the pages that it had: after munmap, mremap, madvise, brk or
 * an mmap over it. The kernel reports each of those through a userfaultfd, and holds the caller up
 * until the process's one monitor thread has read the report.
 */
#ifndef TIDE_TRANSPORT_PIN_MONITOR_H
#define TIDE_TRANSPORT_PIN_MONITOR_H

#include <stdatomic.h>

#include "util/list.h"

struct tide_monitor;

/* Whole pages that are being watched. */
struct tide_span {
	struct tide_list member;
	uintptr_t start;
	uintptr_t end;
	int flag; /* is raised when the span goes stale */
	atomic_bool stale;
};

/* Shares the process's monitor. NULL if the kernel, a sandbox or a lack of memory prevents one. */
struct tide_monitor *tide_monitor_get(void);
void tide_monitor_put(struct tide_monitor *monitor);

/*
 * Returns false unless the span lies in private anonymous memory, since the pages of any other kind
 * can be replaced with no report.
 */
bool tide_monitor_watch(struct tide_monitor *monitor, struct tide_span *span);
void tide_monitor_forget(struct tide_monitor *monitor, struct tide_span *span);

/* If this returns true, `stale` shows every change that had begun before the call. */
bool tide_monitor_catch_up(struct tide_monitor *monitor);

#endif
