/* The process's descriptors, and what becomes of them at a fork. */
#ifndef TIDE_UTIL_PROCESS_H
#define TIDE_UTIL_PROCESS_H

#include <stdatomic.h>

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

struct tide_fd_usage {
	size_t held;	  /* by tide */
	size_t available; /* ulimit -n, less the application's own once those may matter */
};

struct tide_fd_usage tide_fd_usage(void);

/* For tide_alert_once: a lack of descriptors has several symptoms, which share one line (S3). */
extern atomic_bool tide_fd_lack_alerted;

/* An eventfd used as a flag: readable from tide_flag_raise until tide_flag_lower. */
int tide_flag_open(void);
void tide_flag_raise(int fd);
void tide_flag_lower(int fd);

/* Differs between a process and its forked child. */
unsigned tide_process_generation(void);

#endif
