/* An epoll set that calls a function for each ready descriptor. */
#ifndef TIDE_PROGRESS_REACTOR_H
#define TIDE_PROGRESS_REACTOR_H

#include <sys/epoll.h>

#include "util/base.h"

struct tide_watch {
	void (*ready)(struct tide_watch *watch, uint32_t events);
	int fd;
	uint32_t events; /* 0 while it is in no set */
};

struct tide_reactor {
	int fd;
	int batch_size;
	struct epoll_event batch[64];
};

int tide_reactor_open(struct tide_reactor *reactor);
void tide_reactor_close(struct tide_reactor *reactor);

/* Starts or changes a watch. Only starting can fail. */
int tide_reactor_watch(struct tide_reactor *reactor, struct tide_watch *watch, int fd,
		       uint32_t events);

/* Any handler may end any watch: an event already fetched for it is dropped. */
void tide_reactor_forget(struct tide_reactor *reactor, struct tide_watch *watch);

/* Never blocks. Returns whether anything was ready. */
bool tide_reactor_dispatch(struct tide_reactor *reactor);

#endif
