/* The measurements. Each runs on every rank, and reports "ns" for one operation. */
#ifndef BENCH_CASES_H
#define BENCH_CASES_H

#include "bench/endpoint.h"

/* messages.c */
void case_latency(void);
void case_fresh(void);
void case_stream(void);
void case_late(void);
void case_burst(void);
void case_ring(void);

/* multi.c */
void case_multi(void);

/* rma.c */
void case_write(void);
void case_read(void);
void case_fetch_add(void);

/* threads.c */
void case_threads(void);
void case_processes(void);

/* floor.c */
void case_line(void);
void case_socket(void);
void case_memcpy(void);

/* scale.c */
void case_insert(void);
void case_remove(void);
void case_unexpected(void);

/* queues.c */
void case_masks(void);
void case_late_masks(void);
void case_cancel(void);

/* Links options.idle more endpoints, all in rank 1, to rank 0's; and closes them. */
void idle_peers_open(struct endpoint *endpoint);
void idle_peers_close(void);

#endif
