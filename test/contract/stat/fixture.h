/* Running fi_tide_stat, and asking a domain without it. */
#ifndef STAT_FIXTURE_H
#define STAT_FIXTURE_H

#include "api/stat_wire.h"
#include "contract/harness/fixture.h"

/* A run of the program. Its standard output and error are in one text. */
struct run {
	pid_t pid;
	int output;
	int status;
	char text[256 * KIB];
};

/* Each takes the program's arguments. The result is valid until the next start. */
struct run *stat_start(const char *format, ...) __attribute__((format(printf, 1, 2)));
struct run *stat_finish(struct run *run);
#define run_stat(...) stat_finish(stat_start(__VA_ARGS__))

/* The output of a run that must succeed. */
const char *json_of(const struct node *node);

/* How often the text is there. In it a single quote stands for a double one. */
size_t count_text(const char *output, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
#define expect_text(output, ...) CHECK(count_text(output, __VA_ARGS__), "it printed:\n%s", output)

/* The run must have ended with that status, and printed that. */
void expect_failed_run(const struct run *run, int status, const char *text);

/* The node's address in JSON. */
struct spelling {
	char text[96];
};
struct spelling spelled(const struct node *node);

/* A socket that is connected to the one domain of this process. */
int asker_open(void);
void asker_send(int socket, uint64_t version, uint64_t offset);
struct tide_stat_reply asker_receive(int socket);

#endif
