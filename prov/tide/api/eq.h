/* Event queues. One may serve several domains, so it has a lock of its own, taken last. */
#ifndef TIDE_API_EQ_H
#define TIDE_API_EQ_H

#include "api/av_ref.h"
#include "api/fabric.h"

struct tide_eq;

struct tide_event {
	struct tide_list member;
	uint32_t type;
	int error; /* if not 0, `bytes` are its err_data */
	struct fid *about;
	struct fi_info *info;	  /* FI_CONNREQ only; the reader takes it over */
	struct tide_av_ref *peer; /* a notice's AV entry, if any; the event holds a reference */
	size_t size;
	size_t size_min; /* a smaller buffer gives -FI_ETOOSMALL; a larger one gets what fits */
	_Alignas(uint64_t) uint8_t bytes[];
};

int tide_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **fid,
		 void *context);
int tide_eq_trywait(struct fid *fid);

/* Gives -FI_EINVAL if *eq is taken, or `fid` is no event queue. */
int tide_eq_bind(struct tide_eq **eq, struct fid *fid);
void tide_eq_share(struct tide_eq **eq, struct tide_eq *other);

/* Drops the unread events about the object that is closing. *bound may be NULL. */
void tide_eq_unbind(struct tide_eq **bound, const struct fid *about);

/* A new event with room for `size` bytes. NULL for lack of memory. */
struct tide_event *tide_event_new(uint32_t type, struct fid *about, size_t size);

/* An event with room for a struct fi_eq_cm_entry and any connection data. */
struct tide_event *tide_event_new_cm(struct fid *about);
void tide_event_fill_cm(struct tide_event *event, uint32_t type, struct fi_info *info,
			const void *data, size_t size);

/* Queues the event and takes it over. NULL means that one was lost, and the reader is told so. */
void tide_eq_post(struct tide_eq *eq, struct tide_event *event);

#endif
