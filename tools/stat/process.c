#include <dirent.h>
#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/stat_wire.h"
#include "stat.h"

struct path {
	char text[64];
};

static struct path path_of(pid_t pid, const char *file)
{
	struct path path;

	(void) snprintf(path.text, sizeof(path.text), "/proc/%d/%s", pid, file);
	return path;
}

static _Noreturn void cannot_read(pid_t pid, const char *file)
{
	if (errno == ENOENT || errno == ESRCH)
		die("there is no process %d", pid);
	die("cannot read %s: %s", path_of(pid, file).text, strerror(errno));
}

static FILE *open_file(pid_t pid, const char *file)
{
	FILE *stream = fopen(path_of(pid, file).text, "re");

	if (!stream)
		cannot_read(pid, file);
	return stream;
}

static _Noreturn void refuse_user(pid_t pid, uid_t owner)
{
	const struct passwd *user = getpwuid(owner);

	if (user)
		die("process %d belongs to the user %s, and answers nobody else", pid,
		    user->pw_name);
	die("process %d belongs to the user %u, and answers nobody else", pid, owner);
}

void check_process(pid_t pid)
{
	FILE *status = open_file(pid, "status");
	char *line = NULL, state = 'X', owner[16] = "";
	size_t room = 0;
	uid_t uid;

	while (getline(&line, &room, status) > 0) {
		if (sscanf(line, "State: %c", &state) != 1)
			(void) sscanf(line, "Uid: %*s %15s", owner); /* the effective one */
	}
	free(line);
	(void) fclose(status);

	uid = (uid_t) strtoul(owner, NULL, 10);
	if (state == 'X' || state == 'Z')
		die("process %d has ended", pid);
	if (uid != getuid())
		refuse_user(pid, uid);
	if (state == 'T')
		die("process %d is stopped, and cannot answer until it is continued", pid);
	if (state == 't')
		die("process %d is stopped by a debugger, and cannot answer until it is continued",
		    pid);
}

/* The inodes of the process's sockets. Returns how many there are. */
static size_t find_sockets(pid_t pid, unsigned long **inodes)
{
	static const char prefix[] = "socket:[";
	DIR *fds = opendir(path_of(pid, "fd").text);
	size_t count = 0;

	if (!fds)
		cannot_read(pid, "fd");
	*inodes = NULL;
	for (const struct dirent *fd; (fd = readdir(fds));) {
		char link[64] = "";

		if (readlinkat(dirfd(fds), fd->d_name, link, sizeof(link) - 1) < 0 &&
		    errno == EACCES)
			cannot_read(pid, "fd");
		if (strncmp(link, prefix, strlen(prefix)) != 0)
			continue;
		*inodes = resize(*inodes, count + 1, sizeof(**inodes));
		(*inodes)[count++] = strtoul(link + strlen(prefix), NULL, 10);
	}
	closedir(fds);
	return count;
}

static bool is_among(unsigned long inode, const unsigned long *inodes, size_t count)
{
	while (count && inodes[count - 1] != inode)
		count--;
	return count;
}

/* Abstract names belong to a network namespace. */
static void check_namespace(pid_t pid)
{
	struct stat ours, theirs;

	if (stat(path_of(pid, "ns/net").text, &theirs) || stat("/proc/self/ns/net", &ours))
		cannot_read(pid, "ns/net");
	if (ours.st_dev != theirs.st_dev || ours.st_ino != theirs.st_ino)
		die("process %d is in another network namespace: run fi_tide_stat in that one, "
		    "as by nsenter -n -t %d",
		    pid, pid);
}

/* Reads a line of /proc/PID/net/unix, and returns whether it is about a domain's socket. */
static bool read_socket(const char *line, unsigned long *inode, struct domain *domain)
{
	char number[24], *name = domain->name.sun_path + 1;

	*domain = (struct domain){.name.sun_family = AF_UNIX};
	if (sscanf(line, "%*s %*s %*s %*s %*s %*s %23s @%100s", number, name) != 2)
		return false;
	*inode = strtoul(number, NULL, 10);
	domain->name_size = (socklen_t) (offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name));
	return !strncmp(name, TIDE_STAT_PREFIX, strlen(TIDE_STAT_PREFIX));
}

size_t find_domains(pid_t pid, struct domain **domains)
{
	unsigned long *inodes, inode;
	size_t sockets = find_sockets(pid, &inodes), count = 0, room = 0;
	FILE *table = open_file(pid, "net/unix");
	struct domain domain;
	char *line = NULL;

	*domains = NULL;
	while (getline(&line, &room, table) > 0) {
		if (!read_socket(line, &inode, &domain) || !is_among(inode, inodes, sockets))
			continue;
		*domains = resize(*domains, count + 1, sizeof(domain));
		(*domains)[count++] = domain;
	}
	free(line);
	free(inodes);
	(void) fclose(table);
	if (count)
		check_namespace(pid);
	return count;
}
