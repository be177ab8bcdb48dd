#include "progress/reactor.h"

#include <errno.h>

#include "util/process.h"

int tide_reactor_open(struct tide_reactor *reactor)
{
	reactor->batch_size = 0;
	reactor->fd = tide_fd_open(epoll_create1(EPOLL_CLOEXEC));
	return reactor->fd < 0 ? reactor->fd : 0;
}

void tide_reactor_close(struct tide_reactor *reactor)
{
	tide_fd_close(&reactor->fd);
}

int tide_reactor_watch(struct tide_reactor *reactor, struct tide_watch *watch, int fd,
		       uint32_t events)
{
	struct epoll_event event = {.events = events, .data.ptr = watch};

	if (watch->events == events)
		return 0;
	if (epoll_ctl(reactor->fd, watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event))
		return -errno;
	watch->fd = fd;
	watch->events = events;
	return 0;
}

void tide_reactor_forget(struct tide_reactor *reactor, struct tide_watch *watch)
{
	if (!watch->events)
		return;
	epoll_ctl(reactor->fd, EPOLL_CTL_DEL, watch->fd, NULL);
	watch->events = 0;
	for (int i = 0; i < reactor->batch_size; i++) {
		if (reactor->batch[i].data.ptr == watch)
			reactor->batch[i].data.ptr = NULL;
	}
}

bool tide_reactor_dispatch(struct tide_reactor *reactor)
{
	int count = epoll_wait(reactor->fd, reactor->batch, tide_count(reactor->batch), 0);

	reactor->batch_size = count;
	for (int i = 0; i < count; i++) {
		struct tide_watch *watch = reactor->batch[i].data.ptr;

		if (watch)
			watch->ready(watch, reactor->batch[i].events);
	}
	reactor->batch_size = 0;
	return count > 0;
}
