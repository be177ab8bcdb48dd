#include "transport/path.h"

#include <errno.h>

#include "transport/verbs.h"
#include "util/process.h"

_Static_assert(TIDE_SHM_FDS == TIDE_SOCKET_FDS, "a handshake passes a ring and a bell");
_Static_assert(sizeof(struct tide_shm_terms) <= TIDE_PATH_INFO_SIZE, "the terms fit a handshake");

unsigned tide_path_usable(unsigned transports)
{
	if (transports & 1U << TIDE_VERBS && !tide_verbs_available())
		transports &= ~(1U << TIDE_VERBS);
	return transports;
}

int tide_path_offer(struct tide_path *path, struct tide_hub *hub, enum tide_transport transport,
		    struct tide_path_half *ours)
{
	struct tide_shm_terms terms;
	int ret;

	*ours = (struct tide_path_half){.fds = {-1, -1}};
	path->transport = transport;
	if (transport != TIDE_SHM)
		return 0;
	ret = tide_shm_create(&hub->shm, &path->shm, &terms, ours->fds);
	if (!ret)
		memcpy(ours->info, &terms, sizeof(terms));
	return ret;
}

int tide_path_join(struct tide_path *path, const struct tide_path_half *theirs)
{
	struct tide_shm_terms terms;

	if (path->transport != TIDE_SHM)
		return 0;
	memcpy(&terms, theirs->info, sizeof(terms));
	return tide_shm_join(path->shm, &terms, theirs->fds);
}

static void start(struct tide_channel *channel, const struct tide_attachment *attachment)
{
	channel->sink = attachment->sink;
	channel->epoch = attachment->epoch;
}

static int attach_stream(struct tide_hub *hub, const struct tide_attachment *attachment,
			 struct tide_channel **channel)
{
	struct tide_carrier *carrier;
	int ret = tide_tcp_open(hub, attachment->socket, &carrier);

	if (ret)
		return ret;
	if (!*channel) {
		struct tide_stream *stream = tide_stream_create(hub);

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

int tide_path_attach(struct tide_path *path, struct tide_hub *hub,
		     const struct tide_attachment *attachment, struct tide_channel **channel)
{
	struct tide_shm *shm = path->shm;

	if (!shm)
		return attach_stream(hub, attachment, channel);
	path->shm = NULL;
	*channel = &shm->channel;
	start(*channel, attachment);
	return tide_shm_attach(shm, attachment->socket);
}

void tide_path_abandon(struct tide_path *path)
{
	if (path->shm)
		path->shm->channel.ops->close(&path->shm->channel);
	path->shm = NULL;
}

uint64_t tide_path_received(const struct tide_channel *channel)
{
	return channel && tide_channel_is_stream(channel) ? tide_stream_of(channel)->inbox.received
							  : 0;
}
