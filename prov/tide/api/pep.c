#include "api/pep.h"

#include "api/cm.h"
#include "api/eq.h"
#include "api/info.h"
#include "api/option.h"
#include "api/request.h"
#include "progress/service.h"
#include "transport/socket.h"

struct tide_pep {
	struct fid_pep fid;
	struct tide_fabric *fabric;
	struct tide_list member;
	struct fi_info *info;
	struct tide_eq *eq;
	bool listening;
	unsigned usable_transports;
	struct tide_service service;
	struct tide_progress progress; /* its lock guards the passive endpoint */
	struct tide_identity identity;
	struct tide_listener listener;
};

static struct tide_pep *pep_of(struct fid *fid)
{
	return tide_container(fid, struct tide_pep, fid.fid);
}

static const char *interface_of(const struct tide_pep *pep)
{
	return pep->info->domain_attr ? pep->info->domain_attr->name : NULL;
}

static struct fi_info *describe_request(const struct tide_pep *pep, const struct tide_cm_sock *sock,
					const struct tide_addr *our_addr)
{
	struct fi_info info = *pep->info;
	union tide_sockaddr ours, theirs;

	info.addr_format = pep->identity.bound.family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
	info.src_addr = &ours;
	info.src_addrlen = tide_addr_to_sockaddr(our_addr, &ours);
	info.dest_addr = &theirs;
	info.dest_addrlen = tide_addr_to_sockaddr(sock->hello.addresses, &theirs);
	return fi_dupinfo(&info);
}

static void opened(struct tide_listener *listener, struct tide_cm_sock *sock)
{
	struct tide_pep *pep = tide_container(listener, struct tide_pep, listener);
	struct tide_event *event = tide_event_new_cm(&pep->fid.fid);
	struct tide_addr our_addr = tide_cm_sock_our_addr(sock);
	struct fi_info *info =
		event && !sock->msg.epoch ? describe_request(pep, sock, &our_addr) : NULL;

	tide_cm_sock_park(sock);
	if (info) {
		tide_event_fill_cm(event, FI_CONNREQ, info, sock->msg.data, sock->msg.data_size);
		info->handle = tide_request_create(pep->fabric, pep, sock, &our_addr);
	}
	if (info && info->handle) {
		tide_eq_post(pep->eq, event);
		return;
	}
	tide_cm_sock_turn_down(sock, TIDE_CM_MSG_REFUSE, NULL, 0);
	fi_freeinfo(info);
	free(event);
}

static int start_listening(struct tide_pep *pep)
{
	int ret = 0;

	if (!pep->eq)
		return -FI_ENOEQ;
	if (!tide_listener_is_bound(&pep->listener))
		return -FI_EOPBADSTATE;
	ret = tide_listener_listen(&pep->listener);
	if (!ret)
		ret = tide_listener_start(&pep->listener);
	pep->listening = !ret;
	return ret;
}

int tide_pep_listen(struct fid_pep *fid)
{
	struct tide_pep *pep = pep_of(&fid->fid);
	int ret;

	tide_progress_control_enter(&pep->progress);
	ret = start_listening(pep);
	tide_progress_control_leave(&pep->progress);
	return ret;
}

int tide_pep_reject(struct fid_pep *fid, fid_t handle, const void *data, size_t size)
{
	bool valid = data || !size;
	int ret;

	if (!handle)
		return -FI_EINVAL;
	/* The request ends whatever its data is (rule M2), and fi_cm(3) has long data cut short. */
	ret = tide_request_reject(pep_of(&fid->fid)->fabric, handle, data,
				  valid ? tide_min(size, TIDE_CM_DATA_MAX) : 0);
	return valid ? ret : -FI_EINVAL;
}

int tide_pep_get_name(fid_t fid, void *name, size_t *size)
{
	const struct tide_addr addr = tide_identity_name(&pep_of(fid)->identity);

	return tide_give_name(&addr, name, size);
}

int tide_pep_set_name(fid_t fid, const struct tide_addr *addr)
{
	struct tide_pep *pep = pep_of(fid);
	int ret;

	tide_progress_control_enter(&pep->progress);
	ret = pep->listening ? -FI_EOPBADSTATE
			     : tide_listener_bind(&pep->listener, addr, interface_of(pep));
	tide_progress_control_leave(&pep->progress);
	return ret;
}

int tide_pep_permit_shm(fid_t fid, bool permitted)
{
	struct tide_pep *pep = pep_of(fid);
	int ret;

	tide_progress_control_enter(&pep->progress);
	ret = pep->listening ? -FI_EOPBADSTATE
			     : tide_permit_shm(&pep->identity, pep->usable_transports, permitted);
	tide_progress_control_leave(&pep->progress);
	return ret;
}

static int hand_over(struct tide_pep *pep, struct tide_ep *ep)
{
	if (pep->listening || !tide_listener_is_bound(&pep->listener))
		return -FI_EOPBADSTATE;
	tide_listener_move(&ep->cm->listener, &pep->listener);
	return tide_identity_locate(&ep->cm->identity, pep->identity.addresses, NULL);
}

int tide_pep_hand_over_address(struct tide_fabric *fabric, fid_t handle, struct tide_ep *ep)
{
	int ret = -FI_EINVAL;

	/*
	 * A passive endpoint that is not listening has no service thread, so its lock is not
	 * needed.
	 */
	pthread_mutex_lock(&fabric->mutex);
	tide_list_each(struct tide_pep, pep, &fabric->peps, member) {
		if (&pep->fid.fid == handle)
			ret = hand_over(pep, ep);
	}
	pthread_mutex_unlock(&fabric->mutex);
	return ret;
}

static void wipe_keys(struct tide_pep *pep)
{
	const struct fi_info *info = pep->info;

	explicit_bzero(&pep->identity.key, sizeof(pep->identity.key));
	if (info && info->ep_attr && info->ep_attr->auth_key)
		explicit_bzero(info->ep_attr->auth_key, info->ep_attr->auth_key_size);
	if (info && info->domain_attr && info->domain_attr->auth_key)
		explicit_bzero(info->domain_attr->auth_key, info->domain_attr->auth_key_size);
}

static int close_pep(struct fid *fid)
{
	struct tide_pep *pep = pep_of(fid);
	struct tide_fabric *fabric = pep->fabric;

	if (tide_service_inherited(&pep->service))
		return 0;
	pthread_mutex_lock(&fabric->mutex);
	tide_list_unlink(&pep->member);
	pthread_mutex_unlock(&fabric->mutex);

	tide_progress_control_enter(&pep->progress);
	tide_listener_close(&pep->listener);
	tide_progress_control_leave(&pep->progress);
	tide_progress_destroy(&pep->progress);
	tide_service_destroy(&pep->service);
	tide_request_reject_all_of(fabric, pep);
	tide_eq_unbind(&pep->eq, fid);
	wipe_keys(pep);
	fi_freeinfo(pep->info);
	free(pep);
	atomic_fetch_sub(&fabric->users, 1);
	return 0;
}

static int bind_pep(struct fid *fid, struct fid *other, uint64_t flags)
{
	return flags ? -FI_EBADFLAGS : tide_eq_bind(&pep_of(fid)->eq, other);
}

/* The backlog is always the largest that the kernel allows. */
static int control(struct fid *fid, int command, void *argument)
{
	(void) fid;
	(void) argument;
	return command == FI_BACKLOG ? 0 : -FI_ENOSYS;
}

static TIDE_OPS(fi_ops, fid_ops) = {
	.close = close_pep,
	.bind = bind_pep,
	.control = control,
};

static int set_up(struct tide_pep *pep, const struct fi_info *info, const struct tide_hints *asked,
		  const struct tide_settings *settings)
{
	bool own_key = asked->ep.auth_key_size;
	struct tide_addr source;
	struct tide_key key;
	int ret = tide_key_set(&key, own_key ? asked->ep.auth_key : asked->domain.auth_key,
			       own_key ? asked->ep.auth_key_size : asked->domain.auth_key_size);

	if (!ret)
		ret = tide_identity_init(&pep->identity, settings, true, &key);
	explicit_bzero(&key, sizeof(key));
	pep->info = fi_dupinfo(info);
	if (!pep->info)
		return -FI_ENOMEM;
	if (!ret)
		ret = tide_identity_check_key(&pep->identity);
	pep->usable_transports = pep->identity.transports;
	if (!ret)
		ret = tide_info_source(asked, AF_UNSPEC, &source);
	return ret ? ret : tide_listener_bind(&pep->listener, &source, interface_of(pep));
}

int tide_pep_open(struct fid_fabric *fabric_fid, struct fi_info *info, struct fid_pep **fid,
		  void *context)
{
	struct tide_fabric *fabric = tide_fabric_of(fabric_fid);
	struct tide_settings settings;
	struct tide_hints asked;
	struct tide_pep *pep;
	int ret = fid ? tide_info_read(&asked, fabric->version, info) : -FI_EINVAL;

	if (ret || asked.ep.type == FI_EP_RDM)
		return -FI_EINVAL;
	pep = calloc(1, sizeof(*pep));
	if (!pep)
		return -FI_ENOMEM;
	ret = tide_settings_read(&settings);
	if (ret) {
		free(pep);
		return ret;
	}
	tide_service_init(&pep->service, &settings);
	tide_progress_init(&pep->progress, &pep->service, false, false);
	pep->fid = (struct fid_pep){{FI_CLASS_PEP, context, fid_ops}, tide_fid_ep_ops, tide_cm_ops};
	pep->fabric = fabric;
	tide_list_init(&pep->member);
	tide_listener_init(&pep->listener, &pep->progress, &pep->identity, opened);
	atomic_fetch_add(&fabric->users, 1);

	tide_progress_control_enter(&pep->progress);
	ret = tide_progress_open(&pep->progress);
	tide_progress_control_leave(&pep->progress);
	if (!ret)
		ret = set_up(pep, info, &asked, &settings);
	if (ret) {
		close_pep(&pep->fid.fid);
		return ret;
	}
	pthread_mutex_lock(&fabric->mutex);
	tide_list_append(&fabric->peps, &pep->member);
	pthread_mutex_unlock(&fabric->mutex);
	*fid = &pep->fid;
	return 0;
}
