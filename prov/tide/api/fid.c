#include "api/fid.h"

#include <stdio.h>
#include <string.h>

int tide_wait_obj_check(enum fi_wait_obj wait_obj)
{
	if (wait_obj == FI_WAIT_NONE || wait_obj == FI_WAIT_UNSPEC || wait_obj == FI_WAIT_FD ||
	    wait_obj == FI_WAIT_YIELD)
		return 0;
	return wait_obj <= FI_WAIT_POLLFD ? -FI_ENOSYS : -FI_EINVAL;
}

int tide_wait_control(int command, void *argument, enum fi_wait_obj wait_obj, int fd)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!argument)
		return -FI_EINVAL;
	if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *) argument = fd >= 0 ? FI_WAIT_FD : wait_obj;
	else if (fd >= 0)
		*(int *) argument = fd;
	else
		return -FI_ENODATA;
	return 0;
}

void tide_give_err_data(void **err_data, size_t *err_data_size, void *ours, size_t size)
{
	if (*err_data_size && *err_data) {
		size = tide_min(size, *err_data_size);
		memcpy(*err_data, ours, size);
	} else {
		*err_data = size ? ours : NULL;
	}
	*err_data_size = size;
}

const char *tide_strerror(int error, char *buffer, size_t size)
{
	if (!buffer || !size)
		return fi_strerror(error);
	snprintf(buffer, size, "%s", fi_strerror(error));
	return buffer;
}
