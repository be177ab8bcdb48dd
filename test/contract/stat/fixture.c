#include "contract/stat/fixture.h"

#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

struct run *stat_start(const char *format, ...)
{
	static struct run run;
	const char *builddir = getenv("TIDE_BUILDDIR");
	char program[4096], line[256], *rest = line, *argv[8] = {program};
	posix_spawn_file_actions_t actions;
	va_list arguments;

	snprintf(program, sizeof(program), "%s/tools/fi_tide_stat", builddir ? builddir : ".");
	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	for (size_t i = 1; rest && i + 1 < COUNT_OF(argv); i++)
		argv[i] = strsep(&rest, " ");

	run.output = memfd_create("output", MFD_CLOEXEC);
	CHECK_OK(posix_spawn_file_actions_init(&actions));
	CHECK_OK(posix_spawn_file_actions_adddup2(&actions, run.output, STDOUT_FILENO));
	CHECK_OK(posix_spawn_file_actions_adddup2(&actions, run.output, STDERR_FILENO));
	CHECK_OK(posix_spawn(&run.pid, program, &actions, NULL, argv, environ));
	posix_spawn_file_actions_destroy(&actions);
	return &run;
}

struct run *stat_finish(struct run *run)
{
	ssize_t size;
	int status;

	CHECK_EQ(waitpid(run->pid, &status, 0), run->pid);
	size = pread(run->output, run->text, sizeof(run->text), 0);
	CHECK_TRUE(size >= 0 && (size_t) size < sizeof(run->text));
	run->text[size] = '\0';
	CHECK_OK(close(run->output));
	CHECK(WIFEXITED(status), "it crashed:\n%s", run->text);
	run->status = WEXITSTATUS(status);
	return run;
}

const char *json_of(const struct node *node)
{
	const struct run *run = run_stat("--json -t %u %d", scaled_time(15), node->pid);

	CHECK(!run->status, "it printed:\n%s", run->text);
	return run->text;
}

size_t count_text(const char *output, const char *format, ...)
{
	va_list arguments;
	size_t count = 0;
	char text[1024];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	for (char *quote = text; (quote = strchr(quote, '\''));)
		*quote = '"';
	for (; (output = strstr(output, text)); output++)
		count++;
	return count;
}

void expect_failed_run(const struct run *run, int status, const char *text)
{
	CHECK(run->status == status && strstr(run->text, text), "with status %d, it printed:\n%s",
	      run->status, run->text);
}

struct spelling spelled(const struct node *node)
{
	bool ipv6 = node->name.any.sa_family == AF_INET6;
	struct spelling spelling;

	snprintf(spelling.text, sizeof(spelling.text),
		 ipv6 ? "fi_sockaddr_in6://[%s]:%u" : "fi_sockaddr_in://%s:%u", test_address(),
		 ntohs(node->name.in.sin_port));
	return spelling;
}

int asker_open(void)
{
	const struct sockaddr unnamed = {.sa_family = AF_UNIX};
	int asker = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	CHECK_OK(bind(asker, &unnamed, sizeof(unnamed.sa_family)));
	for (int fd = 0; fd < asker; fd++) {
		struct sockaddr_un name = {0};
		socklen_t size = sizeof(name);

		if (getsockname(fd, (struct sockaddr *) &name, &size) ||
		    strncmp(name.sun_path + 1, TIDE_STAT_PREFIX, strlen(TIDE_STAT_PREFIX)) != 0)
			continue;
		CHECK_OK(connect(asker, (struct sockaddr *) &name, size));
		return asker;
	}
	fail_at(HERE, "this process has no socket for fi_tide_stat");
}

void asker_send(int socket, uint64_t version, uint64_t offset)
{
	const struct tide_stat_request request = {version, offset};

	SPIN_UNTIL(send(socket, &request, sizeof(request), 0) == sizeof(request));
}

struct tide_stat_reply asker_receive(int socket)
{
	struct tide_stat_reply reply;

	SPIN_UNTIL(recv(socket, &reply, sizeof(reply), 0) == sizeof(reply));
	return reply;
}
