/* The other rank of a team on two hosts. The two meet over their standard input and output. */
#ifndef BENCH_REMOTE_H
#define BENCH_REMOTE_H

#include "bench/team.h"

/*
 * A barrier that also swaps the two cards, and gives rank 1 the `word` of rank 0. Rank 0 leaves
 * last, so its clock never includes the way between the hosts. `progress` may be NULL.
 */
void remote_meet(uint64_t *word, void (*progress)(void *context), void *context);

#endif
