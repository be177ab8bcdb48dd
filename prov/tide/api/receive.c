/* The calls that post a receive or a probe. */
#include "api/info_offer.h"
#include "api/msg.h"
#include "proto/rx/fastpath.h"
#include "proto/rx/post.h"

/* A completed receive meets every level, and applications pass FI_REMOTE_CQ_DATA here too. */
#define RX_FLAGS                                                                                   \
	(FI_COMPLETION | FI_MORE | FI_REMOTE_CQ_DATA | TIDE_FI_AUTH_KEY | TIDE_COMPLETION_LEVELS)
#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)

struct receive {
	fi_addr_t source;
	uint64_t tag;
	uint64_t ignore;
	void *context;
	uint64_t flags; /* with FI_MSG or FI_TAGGED */
};

TIDE_INLINE void describe(struct tide_recv *recv, struct receive receive)
{
	recv->posted.selector.tag = receive.tag;
	recv->posted.selector.ignore = receive.ignore;
	recv->posted.selector.group = 0;
	recv->context = receive.context;
	recv->flags = receive.flags;
}

TIDE_INLINE ssize_t post_locked(struct tide_srx *srx, const struct tide_buffer *buffer,
				const void *desc, const struct receive *receive)
{
	struct tide_recv *recv = tide_recv_new(srx);

	if (tide_unlikely(!recv))
		return -FI_ENOMEM;
	describe(recv, *receive);
	tide_buffer_assign(&recv->buffer, buffer);
	if (desc) {
		recv->flags |= TIDE_RECV_HAS_DESC;
		recv->mr_desc = desc;
	}
	return receive->flags & PROBE_FLAGS
		       ? tide_recv_probe(srx, recv, receive->source, receive->flags)
		       : tide_recv_post(srx, recv, receive->source);
}

static TIDE_NOINLINE ssize_t post_in_full(struct fid_ep *fid, const struct tide_buffer *buffer,
					  void **desc, const struct receive *receive)
{
	struct tide_context *context = tide_context_of(&fid->fid);
	ssize_t ret;

	if (tide_unlikely(!context->srx))
		return -FI_EOPBADSTATE;
	tide_progress_enter(context->progress);
	if (receive->flags & FI_PEEK)
		tide_progress_run(context->progress);
	ret = post_locked(context->srx, buffer, tide_choose_desc(context, buffer, desc), receive);
	tide_progress_leave(context->progress);
	return ret;
}

/* The lock is held. Returns false if the receive has to take the general path. */
TIDE_INLINE bool post_fast(struct tide_srx *srx, void *bytes, size_t size, struct receive receive)
{
	struct tide_recv *recv = tide_fastpath_post(srx, receive.source, receive.flags & FI_TAGGED);

	if (tide_likely(recv)) {
		describe(recv, receive);
		tide_buffer_set(&recv->buffer, bytes, size);
	}
	return recv;
}

/* For a receive that could not simply be posted. The lock is held, and this releases it. */
static TIDE_NOINLINE ssize_t post_late(const struct tide_context *context, void *bytes, size_t size,
				       const struct receive *receive)
{
	struct tide_recv recv;
	ssize_t ret = 0;

	describe(&recv, *receive);
	tide_buffer_set(&recv.buffer, bytes, size);
	if (!tide_fastpath_take_oldest(context->srx, &recv, receive->source))
		ret = post_locked(context->srx, &recv.buffer, NULL, receive);
	tide_progress_leave(context->progress);
	return ret;
}

/* The fast path for a caller that this engine's own bias does not let in. */
static TIDE_NOINLINE ssize_t post_unbiased(const struct tide_context *context, void *bytes,
					   size_t size, const struct receive *receive)
{
	tide_progress_enter_slowly(context->progress);
	if (!post_fast(context->srx, bytes, size, *receive))
		return post_late(context, bytes, size, receive);
	tide_progress_leave_slowly(context->progress);
	return 0;
}

TIDE_INLINE ssize_t post(struct fid_ep *fid, void *bytes, size_t size, struct receive receive)
{
	const struct tide_context *context = tide_context_of(&fid->fid);
	struct tide_lock *lock = &context->progress->lock;
	struct tide_srx *srx = context->srx;
	struct tide_buffer buffer;
	struct receive copy; /* so that the fast path keeps `receive` in registers */

	if (tide_unlikely(!srx ||
			  receive.flags & (PROBE_FLAGS | FI_MULTI_RECV | TIDE_FI_AUTH_KEY))) {
		copy = receive;
		tide_buffer_set(&buffer, bytes, size);
		return post_in_full(fid, &buffer, NULL, &copy);
	}
	if (tide_unlikely(!tide_lock_try_biased(lock))) {
		copy = receive;
		return post_unbiased(context, bytes, size, &copy);
	}
	if (tide_unlikely(!post_fast(srx, bytes, size, receive))) {
		copy = receive;
		return post_late(context, bytes, size, &copy);
	}
	tide_lock_leave_biased(lock);
	return 0;
}

static TIDE_COLD ssize_t post_long(struct fid_ep *fid, void *bytes, size_t size, void *desc,
				   const struct receive *receive)
{
	struct tide_buffer buffer;

	tide_buffer_set(&buffer, bytes, size);
	return post_in_full(fid, &buffer, &desc, receive);
}

TIDE_INLINE ssize_t post_described(struct fid_ep *fid, void *bytes, size_t size, void *desc,
				   struct receive receive)
{
	struct receive copy;

	if (tide_likely(size <= TIDE_SHORT_MAX || !desc))
		return post(fid, bytes, size, receive);
	copy = receive;
	return post_long(fid, bytes, size, desc, &copy);
}

static TIDE_NOINLINE ssize_t post_parts(struct fid_ep *fid, const struct iovec *iov, void **desc,
					size_t count, struct receive receive)
{
	struct tide_buffer vector;

	/* -FI_EMSGSIZE is ignored: a buffer may be longer than the longest message. */
	if (tide_buffer_from_iov(&vector, iov, count) == -FI_EINVAL ||
	    (receive.flags & FI_MULTI_RECV && count != 1))
		return -FI_EINVAL;
	return post_in_full(fid, &vector, desc, &receive);
}

static ssize_t post_vector(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			   struct receive receive)
{
	if (count == 1 && iov && (tide_likely(iov->iov_len <= TIDE_SHORT_MAX) || !desc))
		return post(fid, iov->iov_base, iov->iov_len, receive);
	return post_parts(fid, iov, desc, count, receive);
}

TIDE_INLINE uint64_t untagged_rx_flags(struct fid_ep *fid)
{
	return (tide_context_of(&fid->fid)->rx_flags & (FI_COMPLETION | FI_MULTI_RECV)) | FI_MSG;
}

static bool has_tagged_multi_recv(struct fid_ep *fid)
{
	const struct tide_srx *srx = tide_context_of(&fid->fid)->options;

	return srx && srx->caps & TIDE_FI_TAGGED_MULTI_RECV;
}

/* Without FI_TAGGED_MULTI_RECV, a default of FI_MULTI_RECV is for untagged receives only. */
TIDE_INLINE uint64_t tagged_rx_flags(struct fid_ep *fid)
{
	uint64_t defaults = tide_context_of(&fid->fid)->rx_flags;
	uint64_t flags = (defaults & FI_COMPLETION) | FI_TAGGED;

	if (tide_unlikely(defaults & FI_MULTI_RECV) && has_tagged_multi_recv(fid))
		flags |= FI_MULTI_RECV;
	return flags;
}

ssize_t tide_msg_recv(struct fid_ep *fid, void *bytes, size_t size, void *desc, fi_addr_t source,
		      void *context)
{
	return post_described(fid, bytes, size, desc,
			      (struct receive){source, 0, 0, context, untagged_rx_flags(fid)});
}

ssize_t tide_msg_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
		       fi_addr_t source, void *context)
{
	return post_vector(fid, iov, desc, count,
			   (struct receive){source, 0, 0, context, untagged_rx_flags(fid)});
}

ssize_t tide_msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	if (!msg)
		return -FI_EINVAL;
	if (flags & ~(RX_FLAGS | FI_MULTI_RECV | FI_MSG | FI_RECV))
		return -FI_EBADFLAGS;
	return post_vector(fid, msg->msg_iov, msg->desc, msg->iov_count,
			   (struct receive){msg->addr, 0, 0, msg->context, flags | FI_MSG});
}

ssize_t tide_tagged_recv(struct fid_ep *fid, void *bytes, size_t size, void *desc, fi_addr_t source,
			 uint64_t tag, uint64_t ignore, void *context)
{
	return post_described(fid, bytes, size, desc,
			      (struct receive){source, tag, ignore, context, tagged_rx_flags(fid)});
}

ssize_t tide_tagged_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
	return post_vector(fid, iov, desc, count,
			   (struct receive){source, tag, ignore, context, tagged_rx_flags(fid)});
}

static bool probe_is_valid(uint64_t probe, const void *context)
{
	return probe != FI_DISCARD && probe != PROBE_FLAGS && (context || !(probe & FI_CLAIM));
}

ssize_t tide_tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	if (flags & ~(RX_FLAGS | PROBE_FLAGS | FI_MULTI_RECV | FI_TAGGED | FI_RECV))
		return -FI_EBADFLAGS;
	/* A probe is about one message, so it cannot post a buffer for many. */
	if (flags & FI_MULTI_RECV && (flags & PROBE_FLAGS || !has_tagged_multi_recv(fid)))
		return -FI_EBADFLAGS;
	if (!msg || !probe_is_valid(flags & PROBE_FLAGS, msg->context))
		return -FI_EINVAL;
	/* A peek or a discard has no use for a buffer, and callers leave it unset. */
	return post_vector(fid, msg->msg_iov, msg->desc,
			   flags & (FI_PEEK | FI_DISCARD) ? 0 : msg->iov_count,
			   (struct receive){msg->addr, msg->tag, msg->ignore, msg->context,
					    flags | FI_TAGGED});
}
