/* What fi_tide_stat says when it has nothing to show. */
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "contract/stat/fixture.h"

TEST(stat, wrong_arguments_are_named)
{
	expect_failed_run(run_stat("--json"), 2, "usage: fi_tide_stat");
	expect_failed_run(run_stat("--yaml %d", getpid()), 2, "--yaml");
	expect_failed_run(run_stat("%d %d", getpid(), getpid()), 2, "usage: fi_tide_stat");
	expect_failed_run(run_stat("12x"), 2, "'12x' is not a process id");
	expect_failed_run(run_stat("0"), 2, "'0' is not a process id");
	expect_failed_run(run_stat("4294967297"), 2, "'4294967297' is not a process id");
	expect_failed_run(run_stat("-t soon %d", getpid()), 2, "'soon' is not a whole number");
	expect_failed_run(run_stat("2147483647"), 1, "there is no process 2147483647");
}

TEST(stat, a_process_without_an_endpoint)
{
	struct node *other = node_spawn(CONFIG());

	expect_failed_run(run_stat("%d", getpid()), 1, "has no enabled endpoint of tide");
	node_call(other, close_endpoint, NULL, 0);
	expect_failed_run(run_stat("%d", other->pid), 1, "has no enabled endpoint of tide");
}

TEST(stat, a_stopped_process)
{
	struct node *other = node_spawn(CONFIG());

	node_stop(other);
	expect_failed_run(run_stat("%d", other->pid), 1, "is stopped");
	node_continue(other);
	json_of(other);
}

static void become(struct node *node, void *uid)
{
	(void) node;
	*(int *) uid = seteuid(*(uid_t *) uid);
}

TEST(stat, a_process_of_another_user)
{
	struct node *other = node_spawn(CONFIG());
	int argument = 65533;

	node_call(other, become, &argument, sizeof(argument));
	if (argument)
		skip_test("this needs root, and a second user");
	expect_failed_run(run_stat("%d", other->pid), 1, "belongs to the user");
	node_call(other, become, &argument, sizeof(argument));
}

TEST(stat, a_process_in_another_network_namespace)
{
	struct node *other = node_spawn(CONFIG());

	if (unshare(CLONE_NEWNET))
		skip_test("this needs the right to make a network namespace");
	expect_failed_run(run_stat("%d", other->pid), 1, "is in another network namespace");
}

/* A socket that passes for a domain of this process. */
static int open_mock(void)
{
	struct sockaddr_un name = {.sun_family = AF_UNIX};
	int mock = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	size_t length = (size_t) snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1,
					  TIDE_STAT_PREFIX "mock%d", getpid());

	CHECK_OK(bind(mock, (struct sockaddr *) &name,
		      (socklen_t) (offsetof(struct sockaddr_un, sun_path) + 1 + length)));
	return mock;
}

/* Answers the next request, which must be for that offset. */
static void mock_answer(int mock, uint64_t offset, struct tide_stat_reply reply, const char *piece)
{
	struct tide_stat_request request;
	struct sockaddr_un from;
	socklen_t size = sizeof(from);
	struct iovec parts[] = {{&reply, sizeof(reply)}, {(void *) piece, strlen(piece)}};
	struct msghdr message = {.msg_name = &from, .msg_iov = parts, .msg_iovlen = 2};

	SPIN_UNTIL(recvfrom(mock, &request, sizeof(request), 0, (void *) &from, &size) > 0);
	CHECK_EQ(request.offset, offset);
	message.msg_namelen = size;
	CHECK_TRUE(sendmsg(mock, &message, 0) > 0);
}

static void expect_rejected(int mock, uint32_t version, int error, const char *report,
			    const char *complaint)
{
	struct run *run = stat_start("%d", getpid());

	mock_answer(mock, 0, (struct tide_stat_reply){version, error, strlen(report)}, report);
	expect_failed_run(stat_finish(run), 1, complaint);
}

TEST(stat, answers_that_are_bad_or_missing)
{
	int mock = open_mock();

	expect_rejected(mock, TIDE_STAT_VERSION + 1, 0, "", "another version of tide");
	expect_rejected(mock, TIDE_STAT_VERSION, FI_ENOMEM, "", "cannot make a report");
	expect_rejected(mock, TIDE_STAT_VERSION, 0, "peer a=1\n", "malformed");
	expect_rejected(mock, TIDE_STAT_VERSION, 0, "endpoint a\n", "malformed");
	expect_rejected(mock, TIDE_STAT_VERSION, 0, "endpoint a=\"\n", "malformed");
	expect_rejected(mock, TIDE_STAT_VERSION, 0, "endpoint a=1", "malformed");
	expect_failed_run(run_stat("-t 1 %d", getpid()), 1, "did not answer within 1 s");
	CHECK_OK(close(mock));
}

TEST(stat, a_displaced_asker_starts_again)
{
	const struct tide_stat_reply whole = {TIDE_STAT_VERSION, 0, strlen("endpoint new=1\n")};
	int mock = open_mock();
	struct run *run = stat_start("-j %d", getpid());

	mock_answer(mock, 0, whole, "endpoint old");
	mock_answer(mock, 12, (struct tide_stat_reply){TIDE_STAT_VERSION, EBUSY, 0}, "");
	mock_answer(mock, 0, whole, "endpoint new");
	mock_answer(mock, 12, whole, "=1\n");
	CHECK_OK(stat_finish(run)->status);
	expect_text(run->text, "[\n  {'new': 1,\n");
	CHECK_OK(close(mock));
}
