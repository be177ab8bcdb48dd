#include "api/request.h"

struct request {
	struct fid fid;
	struct tide_list member;
	struct tide_fabric *fabric;
	const struct tide_pep *pep;
	struct tide_call *call; /* NULL once the passive endpoint has closed */
	struct tide_addr called;
	const struct tide_endpoint *endpoint;
};

/* Finds a request by its handle or, if that is NULL, by the endpoint that adopted it. */
static struct request *lock_and_find(struct tide_fabric *fabric, const struct fid *handle,
				     const struct tide_endpoint *endpoint)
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
	if (request->call)
		tide_call_turn_down(request->call, TIDE_STEP_REFUSE, data, size);
	request->call = NULL;
}

static void free_request(struct request *request)
{
	tide_list_unlink(&request->member);
	tide_free(request);
}

static int reject(struct tide_fabric *fabric, const struct fid *handle,
		  const struct tide_endpoint *endpoint, const void *data, size_t size)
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

void tide_request_reject_for(struct tide_fabric *fabric, const struct tide_endpoint *endpoint)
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
				struct tide_call *call, const struct tide_addr *called)
{
	struct request *request = tide_alloc(sizeof(*request));

	if (!request)
		return NULL;
	*request = (struct request){
		.fid = {FI_CLASS_CONNREQ, NULL, fid_ops},
		.fabric = fabric,
		.pep = pep,
		.call = call,
		.called = *called,
	};
	pthread_mutex_lock(&fabric->mutex);
	tide_list_append(&fabric->requests, &request->member);
	pthread_mutex_unlock(&fabric->mutex);
	return &request->fid;
}

int tide_request_adopt(struct tide_fabric *fabric, fid_t handle, struct tide_endpoint *endpoint)
{
	struct request *request = lock_and_find(fabric, handle, NULL);
	int ret = request ? -FI_EINVAL : -FI_ENOENT;

	if (request && request->call && !request->endpoint) {
		request->endpoint = endpoint;
		endpoint->cm.partner = request->call->greeting.addresses[0];
		if (request->call->step.transport == TIDE_SHM)
			endpoint->usable_transports = 1U << TIDE_SHM;
		ret = tide_identity_locate(&endpoint->port.identity, &request->called, NULL);
	}
	pthread_mutex_unlock(&fabric->mutex);
	return ret;
}

int tide_request_accept(struct tide_fabric *fabric, struct tide_endpoint *endpoint,
			int (*answer)(struct tide_endpoint *endpoint, struct tide_call *call))
{
	struct request *request = lock_and_find(fabric, NULL, endpoint);
	int ret = -FI_EOPBADSTATE;

	if (request)
		ret = request->call ? answer(endpoint, request->call) : -FI_ECONNABORTED;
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
