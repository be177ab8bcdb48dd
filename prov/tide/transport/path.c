#include "transport/path.h"

#include <assert.h>

static int offer_half(enum tide_transport transport, const struct tide_offer *offer, void **state,
		      struct tide_path_half *ours)
{
	int ret;

	assert(!offer->encrypted || tide_transport_has(transport, TIDE_ENCRYPTS));
	*ours = (struct tide_path_half){.fds = {-1, -1}};
	ret = tide_transport_ops(transport)->offer(offer, state, ours);
	assert(!ret == !!*state);
	return ret;
}

static void abandon(enum tide_transport transport, void **state)
{
	if (*state)
		tide_transport_ops(transport)->abandon(*state);
	*state = NULL;
}

int tide_path_offer(struct tide_path *path, enum tide_transport transport, unsigned allowed,
		    const struct tide_offer *offer, struct tide_path_half *ours)
{
	unsigned fallbacks = allowed & tide_transports_with(TIDE_IS_FALLBACK) & ~(1U << transport);
	int ret;

	assert(!path->state && !path->fallback_state);
	path->transport = transport;
	path->joined = false;
	if (fallbacks) {
		path->fallback = tide_transports_best(fallbacks);
		ret = offer_half(path->fallback, offer, &path->fallback_state, ours);
		if (ret)
			return ret;
	}
	ret = offer_half(transport, offer, &path->state, ours);
	return ret && !tide_path_fall_back(path) ? ret : 0;
}

bool tide_path_fall_back(struct tide_path *path)
{
	if (!path->fallback_state)
		return false;
	abandon(path->transport, &path->state);
	path->transport = path->fallback;
	path->state = path->fallback_state;
	path->fallback_state = NULL;
	return true;
}

int tide_path_join(struct tide_path *path, const struct tide_path_half *theirs)
{
	const struct tide_transport_ops *ops = tide_transport_ops(path->transport);
	bool first = !path->joined;

	assert(path->state);
	path->joined = true;
	return ops->join && first ? ops->join(path->state, theirs, &path->waiter) : 0;
}

int tide_path_attach(struct tide_path *path, struct tide_attachment attachment,
		     struct tide_channel **channel)
{
	void *state = path->state;

	assert(state && (!*channel || tide_transport_has(path->transport, TIDE_REPLAYS)));
	attachment.transport = path->transport;
	attachment.may_fall_back = path->fallback_state;
	path->state = NULL;
	return tide_transport_ops(path->transport)->attach(state, &attachment, channel);
}

void tide_path_abandon(struct tide_path *path)
{
	abandon(path->transport, &path->state);
	abandon(path->fallback, &path->fallback_state);
}
