#include "transport/path.h"

#include <errno.h>

/* What is in a half's info. */
union terms {
	struct tide_shm_terms shm;
	struct tide_verbs_terms verbs;
};

_Static_assert(TIDE_SHM_FDS == TIDE_SOCKET_FDS, "a handshake passes a ring and a bell");
_Static_assert(sizeof(union terms) <= TIDE_PATH_INFO_SIZE, "the terms fit a handshake");

unsigned tide_path_usable(unsigned transports)
{
	if (transports & 1U << TIDE_VERBS && !tide_verbs_available())
		transports &= ~(1U << TIDE_VERBS);
	return transports;
}

bool tide_path_fall_back(struct tide_path *path)
{
	if (path->transport != TIDE_VERBS || !path->tcp_allowed)
		return false;
	tide_path_abandon(path);
	path->transport = TIDE_TCP;
	return true;
}

int tide_path_offer(struct tide_path *path, struct tide_iface *iface, int accepted,
		    struct tide_path_half *ours)
{
	union terms terms;
	int ret = 0;

	memset(&terms, 0, sizeof(terms));
	*ours = (struct tide_path_half){.fds = {-1, -1}};
	if (path->transport == TIDE_SHM)
		ret = tide_shm_create(&iface->shm, &path->shm, &terms.shm, ours->fds);
	else if (path->transport == TIDE_VERBS)
		ret = tide_verbs_offer(iface, accepted, &path->verbs, &terms.verbs);
	if (ret)
		return tide_path_fall_back(path) ? 0 : ret;
	memcpy(ours->info, &terms, sizeof(terms));
	return 0;
}

int tide_path_join(struct tide_path *path, const struct tide_path_half *theirs,
		   uint32_t patience_ms)
{
	union terms terms;

	memcpy(&terms, theirs->info, sizeof(terms));
	if (path->shm)
		return tide_shm_join(path->shm, &terms.shm, theirs->fds);
	if (path->verbs)
		return tide_verbs_join(path->verbs, &terms.verbs, &path->waiter, patience_ms);
	return 0;
}

static void start(struct tide_channel *channel, const struct tide_attachment *attachment)
{
	channel->sink = attachment->sink;
	channel->epoch = attachment->epoch;
}

static int open_carrier(struct tide_path *path, struct tide_iface *iface,
			const struct tide_attachment *attachment, struct tide_carrier **carrier)
{
	struct tide_verbs *verbs = path->verbs;
	enum tide_verbs_recovery recovery = TIDE_VERBS_RESUMES;

	if (!verbs)
		return tide_tcp_open(iface, attachment->socket, carrier);
	if (!attachment->resumable)
		recovery = path->tcp_allowed ? TIDE_VERBS_HANDS_OVER : TIDE_VERBS_ENDS;
	path->verbs = NULL;
	return tide_verbs_attach(verbs, attachment->socket, recovery, carrier);
}

static int attach_stream(struct tide_path *path, struct tide_iface *iface,
			 const struct tide_attachment *attachment, struct tide_channel **channel)
{
	struct tide_carrier *carrier;
	int ret = open_carrier(path, iface, attachment, &carrier);

	if (ret)
		return ret;
	if (!*channel) {
		struct tide_stream *stream = tide_stream_create(iface);

		if (!stream) {
			carrier->ops->close(carrier);
			return -ENOMEM;
		}
		*channel = &stream->channel;
		start(*channel, attachment);
	}
	tide_stream_attach(tide_stream_of(*channel), carrier, attachment->peer_received);
	return 0;
}

int tide_path_attach(struct tide_path *path, struct tide_iface *iface,
		     const struct tide_attachment *attachment, struct tide_channel **channel)
{
	struct tide_shm *shm = path->shm;

	if (!shm)
		return attach_stream(path, iface, attachment, channel);
	path->shm = NULL;
	*channel = &shm->channel;
	start(*channel, attachment);
	return tide_shm_attach(shm, attachment->socket);
}

void tide_path_abandon(struct tide_path *path)
{
	if (path->shm)
		path->shm->channel.ops->close(&path->shm->channel);
	if (path->verbs)
		tide_verbs_abandon(path->verbs);
	path->shm = NULL;
	path->verbs = NULL;
}

uint64_t tide_path_received(const struct tide_channel *channel)
{
	return channel && !channel->attr.is_ring ? tide_stream_of(channel)->inbox.received : 0;
}

bool tide_path_fabric_failed(const struct tide_channel *channel)
{
	return channel && !channel->attr.is_ring && tide_stream_of(channel)->fabric_failed;
}
