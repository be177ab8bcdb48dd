#include "api/request.h"

struct request {
	struct fid fid;
	struct tide_list member;
	struct tide_fabric *fabric;
	const struct tide_pep *pep;
	struct tide_cm_sock *sock; /* NULL once the passive endpoint has closed */
	struct tide_addr our_addr;
	const struct tide_fid_ep *endpoint;
};

/* Finds a request by its handle or, if that is NULL, by the endpoint that adopted it. */
static struct request *lock_and_find(struct tide_fabric *fabric, const struct fid *handle,
				     const struct tide_fid_ep *endpoint)
{
	pthread_mutex_lock(&fabric->mutex);
	tide_list_each(struct request, request, &fabric->requests, member) {
		if (handle ? &request->fid == handle : endpoint && request->endpoint == endpoint)
			return request;
	}
	return NULL;
}

static void refuse(struct request *request, const void *data, size_t size)
{
	if (request->sock)
		tide_cm_sock_turn_down(request->sock, TIDE_CM_MSG_REFUSE, data, size);
	request->sock = NULL;
}

static void free_request(struct request *request)
{
	tide_list_unlink(&request->member);
	free(request);
}

static int reject(struct tide_fabric *fabric, const struct fid *handle,
		  const struct tide_fid_ep *endpoint, const void *data, size_t size)
{
	struct request *request = lock_and_find(fabric, handle, endpoint);
	int ret = request ? 0 : -FI_EINVAL;

	if (request) {
		refuse(request, data, size);
		free_request(request);
	}
	pthread_mutex_unlock(&fabric->mutex);
	return ret;
}

int tide_request_reject(struct tide_fabric *fabric, fid_t handle, const void *data, size_t size)
{
	return reject(fabric, handle, NULL, data, size);
}

void tide_request_reject_for(struct tide_fabric *fabric, const struct tide_fid_ep *endpoint)
{
	reject(fabric, NULL, endpoint, NULL, 0);
}

static int close_request(struct fid *fid)
{
	struct tide_fabric *fabric = tide_container(fid, struct request, fid)->fabric;

	return tide_fabric_inherited(fabric) ? 0 : tide_request_reject(fabric, fid, NULL, 0);
}

static TIDE_OPS(fi_ops, fid_ops) = {
	.close = close_request,
};

struct fid *tide_request_create(struct tide_fabric *fabric, const struct tide_pep *pep,
				struct tide_cm_sock *sock, const struct tide_addr *our_addr)
{
	struct request *request = malloc(sizeof(*request));

	if (!request)
		return NULL;
	*request = (struct request){
		.fid = {FI_CLASS_CONNREQ, NULL, fid_ops},
		.fabric = fabric,
		.pep = pep,
		.sock = sock,
		.our_addr = *our_addr,
	};
	pthread_mutex_lock(&fabric->mutex);
	tide_list_append(&fabric->requests, &request->member);
	pthread_mutex_unlock(&fabric->mutex);
	return &request->fid;
}

int tide_request_adopt(struct tide_fabric *fabric, fid_t handle, struct tide_fid_ep *endpoint)
{
	struct request *request = lock_and_find(fabric, handle, NULL);
	int ret = request ? -FI_EINVAL : -FI_ENOENT;

	if (request && request->sock && !request->endpoint) {
		request->endpoint = endpoint;
		endpoint->cm.partner = request->sock->hello.addresses[0];
		if (tide_transport_has(request->sock->msg.transport, TIDE_SHARES_MEMORY))
			endpoint->usable_transports = 1U << request->sock->msg.transport;
		ret = tide_identity_locate(&endpoint->cm_ep.identity, &request->our_addr, NULL);
	}
	pthread_mutex_unlock(&fabric->mutex);
	return ret;
}

int tide_request_accept(struct tide_fabric *fabric, struct tide_fid_ep *endpoint,
			int (*accept_sock)(struct tide_fid_ep *endpoint, struct tide_cm_sock *sock))
{
	struct request *request = lock_and_find(fabric, NULL, endpoint);
	int ret = -FI_EOPBADSTATE;

	if (request)
		ret = request->sock ? accept_sock(endpoint, request->sock) : -FI_ECONNABORTED;
	if (request && !ret)
		free_request(request);
	pthread_mutex_unlock(&fabric->mutex);
	return ret;
}

void tide_request_reject_all_of(struct tide_fabric *fabric, const struct tide_pep *pep)
{
	pthread_mutex_lock(&fabric->mutex);
	tide_list_each(struct request, request, &fabric->requests, member) {
		if (request->pep == pep)
			refuse(request, NULL, 0);
	}
	pthread_mutex_unlock(&fabric->mutex);
}

void tide_request_free_all(struct tide_fabric *fabric)
{
	tide_list_each(struct request, request, &fabric->requests, member)
		free_request(request);
}
