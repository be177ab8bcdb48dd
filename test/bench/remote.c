#include "bench/remote.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define MAGIC 0x74696465U

/* A target of RMA does its work while it waits here, and system calls would slow that down. */
#define CALLS_PER_POLL 1024

struct note {
	uint64_t magic;
	uint64_t word;
	uint64_t key;
	uint64_t address;
	char name[sizeof(team_cards->name)];
};

static void send_note(uint64_t word)
{
	const struct card *card = &team_cards[team_rank];
	struct note note = {MAGIC, word, card->key, card->address, ""};

	memcpy(note.name, card->name, sizeof(note.name));
	if (write(team_rank ? STDOUT_FILENO : STDIN_FILENO, &note, sizeof(note)) != sizeof(note))
		die("cannot write to the other host: %s", strerror(errno));
}

static uint64_t receive_note(void (*progress)(void *context), void *context)
{
	struct card *card = &team_cards[!team_rank];
	struct note note;

	while (progress && !poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0)) {
		for (unsigned i = 0; i < CALLS_PER_POLL; i++)
			progress(context);
	}
	for (size_t done = 0; done < sizeof(note);) {
		ssize_t got = read(STDIN_FILENO, (char *) &note + done, sizeof(note) - done);

		if (got <= 0)
			die("the rank on the other host has gone");
		done += (size_t) got;
	}
	if (note.magic != MAGIC)
		die("the other host wrote something else to standard output: does its shell "
		    "print?");
	card->key = note.key;
	card->address = note.address;
	memcpy(card->name, note.name, sizeof(note.name));
	return note.word;
}

void remote_meet(uint64_t *word, void (*progress)(void *context), void *context)
{
	if (team_rank) {
		*word = receive_note(progress, context);
		send_note(*word);
	} else {
		send_note(*word);
		receive_note(progress, context);
	}
}
