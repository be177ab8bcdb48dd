/* What all of the provider's objects have in common, and the calls that tide does not offer. */
#ifndef TIDE_API_FID_H
#define TIDE_API_FID_H

#include "util/compat.h"

int tide_no_bind(struct fid *fid, struct fid *other, uint64_t flags);
int tide_no_control(struct fid *fid, int command, void *argument);
int tide_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);
int tide_no_tostr(const struct fid *fid, char *buffer, size_t size);
int tide_no_ops_set(struct fid *fid, const char *name, uint64_t flags, void *ops, void *context);

#define TIDE_FID_OPS(close, bind, control, ops_open)                                               \
	{                                                                                          \
		sizeof(struct fi_ops), close, bind, control, ops_open, tide_no_tostr,              \
			tide_no_ops_set                                                            \
	}

int tide_no_wait_set(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **set);
int tide_no_poll_set(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **set);
int tide_no_collective(struct fid_domain *domain, enum fi_collective_op op,
		       struct fi_collective_attr *attr, uint64_t flags);
int tide_no_av_set(struct fid_av *av, struct fi_av_set_attr *attr, struct fid_av_set **set,
		   void *context);
int tide_no_insert_auth_key(struct fid_av *av, const void *key, size_t size, fi_addr_t *addr,
			    uint64_t flags);
int tide_no_lookup_auth_key(struct fid_av *av, fi_addr_t addr, void *key, size_t *size);
int tide_no_join(struct fid_ep *ep, const void *addr, uint64_t flags, struct fid_mc **group,
		 void *context);
extern struct fi_ops_collective tide_no_collectives;

/* Whether queues and counters can be waited on in that way. */
int tide_wait_obj_check(enum fi_wait_obj wait_obj);

/* FI_GETWAIT and FI_GETWAITOBJ. `fd` is negative where there is none. */
int tide_wait_control(int command, void *argument, enum fi_wait_obj wait_obj, int fd);

/* Gives an error entry's data to the caller: in its buffer if it brought one, else in `lent`. */
void tide_give_err_data(uint32_t version, void **err_data, size_t *err_data_size, void *lent,
			size_t size);

const char *tide_strerror(int error, char *buffer, size_t size);

#endif
