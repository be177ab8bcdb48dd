#include "api/stat.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <rdma/fi_errno.h>

#include "api/stat_report.h"
#include "api/stat_wire.h"
#include "util/log.h"
#include "util/process.h"
#include "util/random.h"

/*
 * Takes one datagram, and returns whether it is a request of this process's user. An abstract name
 * has no permissions, so anybody can send one. With no room for descriptors, the kernel drops any.
 */
static bool receive_request(int socket, struct tide_stat_request *request,
			    struct tide_stat_asker *from)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(struct ucred))];
	} control;
	struct msghdr message = {
		.msg_name = &from->name,
		.msg_namelen = sizeof(from->name),
		.msg_iov = &(struct iovec){request, sizeof(*request)},
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	struct ucred sender;

	if (recvmsg(socket, &message, 0) != sizeof(*request) || !CMSG_FIRSTHDR(&message) ||
	    control.header.cmsg_type != SCM_CREDENTIALS)
		return false;
	memcpy(&sender, CMSG_DATA(&control.header), sizeof(sender));
	from->name_size = message.msg_namelen;
	return sender.uid == geteuid();
}

static bool send_reply(int socket, struct tide_stat_asker *to, int error, size_t offset)
{
	struct tide_stat_reply reply = {TIDE_STAT_VERSION, error, to->size};
	struct iovec parts[2] = {{&reply, sizeof(reply)}};
	struct msghdr message = {
		.msg_name = &to->name,
		.msg_namelen = to->name_size,
		.msg_iov = parts,
		.msg_iovlen = tide_count(parts),
	};

	if (!error)
		parts[1] = (struct iovec){to->report + offset,
					  tide_min(to->size - offset, TIDE_STAT_PIECE_MAX)};
	return sendmsg(socket, &message, MSG_NOSIGNAL) >= 0;
}

static bool same_asker(const struct tide_stat_asker *a, const struct tide_stat_asker *b)
{
	return a->name_size == b->name_size && !memcmp(&a->name, &b->name, a->name_size);
}

/* The asker's own place, or else the one that has been silent longest. */
static struct tide_stat_asker *place_for(struct tide_stat *stat, const struct tide_stat_asker *from)
{
	struct tide_stat_asker *oldest = stat->askers;

	for (size_t i = 0; i < TIDE_STAT_ASKERS; i++) {
		if (same_asker(&stat->askers[i], from))
			return &stat->askers[i];
		if (stat->askers[i].heard_at < oldest->heard_at)
			oldest = &stat->askers[i];
	}
	return oldest;
}

static void forget(struct tide_stat_asker *asker)
{
	free(asker->report);
	*asker = (struct tide_stat_asker){0};
}

/* Gives the asker's place a report that reaches the offset, or returns an errno. */
static int prepare(struct tide_service *service, struct tide_stat_asker *place,
		   const struct tide_stat_asker *from, const struct tide_stat_request *request)
{
	struct tide_stat_asker fresh = *from;

	if (request->version != TIDE_STAT_VERSION)
		return EPROTONOSUPPORT;
	if (request->offset)
		return same_asker(place, from) && request->offset < place->size ? 0 : EBUSY;
	if (place->report && !same_asker(place, from) &&
	    tide_now_ms() < place->heard_at + TIDE_STAT_SILENCE_MS)
		return EBUSY;
	fresh.report = tide_stat_report(service, &fresh.size);
	if (!fresh.report)
		return ENOMEM;
	forget(place);
	*place = fresh;
	return 0;
}

static void answer(struct tide_service_job *job, struct tide_service *service)
{
	struct tide_stat *stat = tide_container(job, struct tide_stat, job);
	struct tide_stat_asker from = {0}, *place;
	struct tide_stat_request request;
	int error;

	if (!receive_request(job->fd, &request, &from) || !from.name_size)
		return;
	place = place_for(stat, &from);
	error = prepare(service, place, &from, &request);
	if (error) {
		send_reply(job->fd, &from, error, 0);
		return;
	}
	place->heard_at = tide_now_ms();
	if (!send_reply(job->fd, place, 0, request.offset) ||
	    place->size - request.offset <= TIDE_STAT_PIECE_MAX)
		forget(place);
}

static int open_socket(void)
{
	struct sockaddr_un name = {.sun_family = AF_UNIX};
	int length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1,
			      TIDE_STAT_PREFIX "%016" PRIx64, tide_random_nonzero());
	socklen_t size = (socklen_t) (offsetof(struct sockaddr_un, sun_path) + 1 + (size_t) length);
	int fd = tide_fd_open(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
	int error;

	if (fd < 0 || (!setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) &&
		       !bind(fd, (struct sockaddr *) &name, size)))
		return fd;
	error = errno;
	tide_fd_close(&fd);
	return -error;
}

/* A failure is only logged, since the application can do without. */
static void open_job(struct tide_service_job *job)
{
	int fd = open_socket();

	if (fd < 0)
		tide_warn(DOMAIN, "cannot open the socket for fi_tide_stat: %s\n",
			  fi_strerror(-fd));
	else
		job->fd = fd;
}

void tide_stat_init(struct tide_stat *stat, struct tide_service *service)
{
	*stat = (struct tide_stat){.job = {-1, open_job, answer}};
	service->job = &stat->job;
}

void tide_stat_destroy(struct tide_stat *stat)
{
	for (size_t i = 0; i < TIDE_STAT_ASKERS; i++)
		forget(&stat->askers[i]);
	tide_fd_close(&stat->job.fd);
}
