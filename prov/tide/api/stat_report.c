#include "api/stat_report.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "api/ep.h"
#include "api/peer_status.h"
#include "proto/rx/unexp.h"

/* How many entries of each queue are shown. */
#define OLDEST 8

struct report {
	FILE *text;
	bool failed;
	const struct tide_ep *ep; /* the one in hand */
};

static __attribute__((format(printf, 2, 3))) void put(struct report *report, const char *format,
						      ...)
{
	va_list arguments;

	va_start(arguments, format);
	report->failed |= vfprintf(report->text, format, arguments) < 0;
	va_end(arguments);
}

static void put_who(struct report *report, const struct tide_peer *peer)
{
	put(report, " address=%s",
	    peer && peer->name.addr.family ? tide_addr_format(&peer->name.addr).text : "-");
	if (peer && tide_peer_in_av(peer))
		put(report, " index=%" PRIu32, peer->av_id.index);
	else
		put(report, " index=-");
}

static const char *path_name(uint64_t path)
{
	for (enum tide_transport transport = 0; transport < TIDE_TRANSPORTS; transport++) {
		if (tide_transport_ops(transport) && tide_transport_ops(transport)->path == path)
			return tide_transport_name(transport);
	}
	return "-";
}

static void put_peer(struct tide_peer *peer, void *argument)
{
	static const char *const states[] = {
		[FI_TIDE_LINK_DOWN] = "down", [FI_TIDE_LINK_CONNECTING] = "connecting",
		[FI_TIDE_LINK_UP] = "up",     [FI_TIDE_LINK_RESUMING] = "resuming",
		[FI_TIDE_LINK_IDLE] = "idle",
	};
	static const char *const numbers[TIDE_PEER_KEYS] = {
		[FI_TIDE_PEER_EPOCH] = "epoch",
		[FI_TIDE_PEER_RESUMES] = "resumes",
		[FI_TIDE_PEER_TX_WINDOW] = "tx_window",
		[FI_TIDE_PEER_TX_CREDITS] = "tx_credits",
		[FI_TIDE_PEER_RX_WINDOW] = "rx_window",
		[FI_TIDE_PEER_RX_CREDITS] = "rx_credits",
		[FI_TIDE_PEER_TX_QUEUED] = "tx_queued",
		[FI_TIDE_PEER_RX_POSTED] = "rx_posted",
		[FI_TIDE_PEER_RX_UNEXPECTED] = "rx_unexpected",
		[FI_TIDE_PEER_RX_MATCHED] = "rx_matched",
		[FI_TIDE_PEER_TX_MESSAGES] = "tx_messages",
		[FI_TIDE_PEER_TX_BYTES] = "tx_bytes",
		[FI_TIDE_PEER_RX_MESSAGES] = "rx_messages",
		[FI_TIDE_PEER_RX_BYTES] = "rx_bytes",
	};
	struct report *report = argument;
	struct tide_peer_status status;

	tide_peer_status_read(&status, report->ep, peer);
	assert(status.values[FI_TIDE_PEER_STATE] < tide_count(states));
	put(report, "peer");
	put_who(report, peer);
	put(report, " state=%s path=%s", states[status.values[FI_TIDE_PEER_STATE]],
	    path_name(status.values[FI_TIDE_PEER_PATH]));
	for (size_t key = 0; key < TIDE_PEER_KEYS; key++) {
		if (numbers[key])
			put(report, " %s=%" PRIu64, numbers[key], status.values[key]);
	}
	put(report, "\n");
}

/* An untagged entry has no such bits. */
static void put_bits(struct report *report, const char *name, bool tagged, uint64_t bits)
{
	if (tagged)
		put(report, " %s=0x%" PRIx64, name, bits);
	else
		put(report, " %s=-", name);
}

static void put_receives(struct report *report, struct tide_srx *srx, size_t context, bool tagged)
{
	struct tide_posted *posted = NULL;

	for (int i = 0;
	     i < OLDEST && (posted = tide_match_next_posted(&srx->matchers[tagged], posted)); i++) {
		const struct tide_recv *recv = tide_container(posted, struct tide_recv, posted);
		struct tide_source *source = posted->selector.source;

		put(report, "receive context=%zu", context);
		put_who(report,
			source ? tide_container(source - tagged, struct tide_peer_queues, sources)
					 ->peer
			       : NULL);
		put_bits(report, "tag", tagged, posted->selector.tag);
		put_bits(report, "ignore", tagged, posted->selector.ignore);
		put(report, " size=%zu\n", recv->buffer.size);
	}
}

static void put_messages(struct report *report, struct tide_srx *srx, size_t context, bool tagged)
{
	int shown = 0;

	tide_list_each(struct tide_unexp, message, &srx->matchers[tagged].unexp.all,
		       unexp.in_order) {
		if (shown++ == OLDEST)
			return;
		put(report, "message context=%zu", context);
		put_who(report, message->queues->peer);
		put_bits(report, "tag", tagged, message->envelope.tag);
		put(report, " size=%" PRIu64 "\n", message->envelope.size);
	}
}

static bool is_enabled(const struct tide_ep *ep)
{
	return tide_container(ep, struct tide_fid_ep, core)->enabled;
}

/* A shared context is shown once, with the oldest of its endpoints. NULL under the others. */
static struct tide_srx *srx_to_show(const struct tide_ep *ep, size_t context)
{
	struct tide_srx *srx = ep->rx_ctxs[context].srx;

	tide_list_each(struct tide_rx_ctx, rx_ctx, &srx->rx_ctxs, of_srx) {
		if (rx_ctx->ep && is_enabled(rx_ctx->ep))
			return rx_ctx == &ep->rx_ctxs[context] ? srx : NULL;
	}
	return NULL;
}

static size_t count_posted(struct tide_matcher *matcher)
{
	size_t count = 0;

	for (struct tide_posted *posted = NULL; (posted = tide_match_next_posted(matcher, posted));)
		count++;
	return count;
}

static void put_summary(struct report *report, const struct tide_fid_ep *endpoint)
{
	const struct tide_identity *identity = &endpoint->cm_ep.identity;
	const struct tide_addr name = tide_identity_name(identity);
	const struct tide_ep *ep = &endpoint->core;
	size_t posted = 0, unexpected = 0;

	for (size_t i = 0; i < ep->rx_ctx_count; i++) {
		struct tide_srx *srx = srx_to_show(ep, i);

		for (size_t kind = 0; srx && kind < tide_count(srx->matchers); kind++) {
			posted += count_posted(&srx->matchers[kind]);
			unexpected += tide_list_length(&srx->matchers[kind].unexp.all);
		}
	}
	put(report, "endpoint address=%s type=%s state=%s rx_context=%s",
	    identity->address_count ? tide_addr_format(&name).text : "-",
	    identity->connected ? "msg" : "rdm", ep->closing ? "closing" : "open",
	    ep->rx_ctxs->srx == endpoint->srxs ? "own" : "shared");
	put(report, " rx_posted=%zu rx_unexpected=%zu\n", posted, unexpected);
}

static void put_endpoint(struct report *report, const struct tide_ep *ep)
{
	put_summary(report, tide_container(ep, struct tide_fid_ep, core));
	report->ep = ep;
	tide_ep_visit_peers(ep, put_peer, report);
	for (size_t i = 0; i < ep->rx_ctx_count; i++) {
		struct tide_srx *srx = srx_to_show(ep, i);

		for (size_t kind = 0; srx && kind < tide_count(srx->matchers); kind++) {
			put_receives(report, srx, i, kind);
			put_messages(report, srx, i, kind);
		}
	}
}

static void put_worker(struct tide_progress *progress, void *report)
{
	struct tide_worker *worker = tide_container(progress, struct tide_worker, progress);

	tide_list_each(struct tide_ep, ep, &worker->eps, member) {
		if (is_enabled(ep))
			put_endpoint(report, ep);
	}
}

char *tide_stat_report(struct tide_service *service, size_t *size)
{
	char *text = NULL;
	struct report report = {.text = open_memstream(&text, size)};

	if (!report.text)
		return NULL;
	tide_service_inspect(service, put_worker, &report);
	if (!fclose(report.text) && !report.failed)
		return text;
	free(text);
	return NULL;
}
