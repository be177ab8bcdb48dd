/*
 * What belongs to the whole process: its descriptors across fork, its mappings, the clock,
 * randomness and barriers on other threads.
 */
#ifndef TIDE_UTIL_PROCESS_H
#define TIDE_UTIL_PROCESS_H

#include "util/base.h"

/*
 * A forked child must close tide's descriptors, or it would hide its parent's death. So each is
 * opened between tide_fd_begin and tide_fd_end, which keep fork out until it is on record.
 */
void tide_fd_begin(void);
void tide_fd_end(void);

/* Records what a system call returned, and gives back the descriptor or a negative errno. */
int tide_fd_record(int fd);
int tide_fd_record_and_end(int fd);

#define tide_fd_open(call) (tide_fd_begin(), tide_fd_record_and_end(call))

/* Sets *fd to -1; a negative one is left alone. */
void tide_fd_close(int *fd);

/* The same record for a descriptor that a library opens and closes, as far as memory allows. */
void tide_fd_adopt(int fd);
void tide_fd_disown(int fd);

/* An eventfd used as a flag: readable from tide_flag_raise until tide_flag_lower. */
int tide_flag_open(void);
void tide_flag_raise(int fd);
void tide_flag_lower(int fd);

/* Differs between a process and its forked child. */
unsigned tide_process_generation(void);

/* Copies memory that may have been unmapped. From the first missing page on, it gives zeros. */
void tide_copy_if_mapped(void *to, const void *from, size_t size);

uint64_t tide_now_ms(void);

/* Deadlines from and to timeouts in poll's form, where a negative one means never. */
uint64_t tide_deadline_after(int timeout_ms);
int tide_timeout_until(uint64_t deadline);

void tide_random(void *buffer, size_t size);
uint64_t tide_random_nonzero(void);

/*
 * A full barrier on every running thread of this process, or of all processes that have enlisted.
 * It lets the other side of a handshake get by with a compiler barrier.
 */
enum tide_barrier_scope {
	TIDE_BARRIER_PROCESS,
	TIDE_BARRIER_HOST
};

bool tide_barrier_enlist(enum tide_barrier_scope scope);
void tide_barrier(enum tide_barrier_scope scope);

#endif
