/* A connection's cipher, and the records that carry a stream under it. */
#include <criterion/criterion.h>
#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "transport/tcp/records.h"
#include "unit/dice.h"
#include "unit/golden.h"

#define KEY "open sesame"
#define HELLOS "hellos"
#define TEXT "high tide"
#define TEXT_SIZE (sizeof(TEXT) - 1)
#define SEALED_SIZE (TEXT_SIZE + TIDE_CIPHER_TAG_SIZE)
#define RECORD_SIZE (sizeof(uint32_t) + SEALED_SIZE)

static struct tide_key_share shares[2]; /* the listener's, and the dialler's */

static void make_shares(void)
{
#ifndef HAVE_LIBSODIUM
	cr_skip_test("this build has no libsodium");
#endif
	tide_cipher_has_aes(); /* starts libsodium, as taking a key does */
	cr_assert(tide_key_share_make(&shares[0]) && tide_key_share_make(&shares[1]));
	cr_assert_geq(dup2(fileno(tmpfile()), STDERR_FILENO), 0); /* for the alerts */
}

TestSuite(cipher, .init = make_shares, .timeout = 60);

static struct tide_cipher_terms terms_of(bool dialler, bool aes)
{
	return (struct tide_cipher_terms){
		.ours = &shares[dialler],
		.theirs = shares[!dialler].public_key,
		.dialler = dialler,
		.aes = aes,
		.auth_key = (const uint8_t *) KEY,
		.auth_key_size = strlen(KEY),
		.transcript = (const uint8_t *) HELLOS,
		.transcript_size = strlen(HELLOS),
	};
}

static struct tide_cipher *create(struct tide_cipher_terms terms)
{
	struct tide_cipher *cipher = NULL;

	cr_assert_eq(tide_cipher_create(&terms, &cipher), 0);
	return cipher;
}

static bool opens(struct tide_cipher *cipher, const uint8_t *sealed)
{
	char text[TEXT_SIZE];

	return tide_cipher_decrypt(cipher, text, sealed, TEXT_SIZE) &&
	       !memcmp(text, TEXT, TEXT_SIZE);
}

static void set_share(struct tide_key_share *share, uint8_t secret, const char *public_key)
{
	uint8_t bytes[GOLDEN_MAX];

	memset(share->secret_key, secret, sizeof(share->secret_key));
	memcpy(share->public_key, bytes, golden_bytes(bytes, public_key));
}

/* The first message under the first key and under the second, as OpenSSL and hashlib give them. */
Test(cipher, golden_bytes_before_and_after_a_change_of_key)
{
	static const char *const golden[2][2] = {
		{"319fa702b9c34156b7253f4491eabc83c9a7d5fc68ee5141f7",
		 "9cb2332ba345eef46cb4d946f936002443e8cbd5a484d7bd11"},
		{"97b72279d18312530a33b96a30b42e22176a958766b6a12d92",
		 "8678e12ec79dffa5c0215f4cf74dc462e9efee6c50124949d3"}};
	uint8_t sealed[SEALED_SIZE];

	set_share(&shares[1], 1,
		  "a4e09292b651c278b9772c569f5fa9bb13d906b46ab68c9df9dc2b4409f8a209");
	set_share(&shares[0], 2,
		  "ce8d3ad1ccb633ec7b70c17814a5c76ecd029685050d344745ba05870e587d59");
	for (int aes = 0; aes <= tide_cipher_has_aes(); aes++) {
		struct tide_cipher *dialler = create(terms_of(true, aes));
		struct tide_cipher *listener = create(terms_of(false, aes));
		size_t opened = 0;

		for (size_t i = 0; i <= TIDE_CIPHER_MESSAGES_PER_KEY; i++) {
			tide_cipher_encrypt(dialler, sealed, TEXT, TEXT_SIZE);
			if (i % TIDE_CIPHER_MESSAGES_PER_KEY == 0)
				expect_golden(sealed, sizeof(sealed), golden[aes][i > 0]);
			opened += opens(listener, sealed);
		}
		cr_expect_eq(opened, TIDE_CIPHER_MESSAGES_PER_KEY + 1);
		tide_cipher_destroy(dialler);
		tide_cipher_destroy(listener);
	}
}

Test(cipher, a_message_opens_once_in_its_turn_and_only_at_the_other_end)
{
	for (int aes = 0; aes <= tide_cipher_has_aes(); aes++) {
		struct tide_cipher *dialler = create(terms_of(true, aes));
		struct tide_cipher *listener = create(terms_of(false, aes));
		uint8_t first[SEALED_SIZE], second[SEALED_SIZE];

		tide_cipher_encrypt(dialler, first, TEXT, TEXT_SIZE);
		tide_cipher_encrypt(dialler, second, TEXT, TEXT_SIZE);
		cr_expect(!opens(dialler, first), "reflected");
		cr_expect(!opens(listener, second), "out of turn");
		cr_expect(opens(listener, first));
		cr_expect(!opens(listener, first), "replayed");
		cr_expect(opens(listener, second));
		tide_cipher_destroy(dialler);
		tide_cipher_destroy(listener);
	}
}

Test(cipher, keys_depend_on_the_shares_the_key_and_the_handshake)
{
	struct tide_cipher *dialler = create(terms_of(true, false));
	struct tide_cipher_terms terms[4];
	struct tide_key_share another;
	uint8_t sealed[SEALED_SIZE];

	for (size_t i = 0; i < tide_count(terms); i++)
		terms[i] = terms_of(false, false);
	cr_assert(tide_key_share_make(&another));
	terms[1].ours = &another;
	terms[2].auth_key_size--;
	terms[3].transcript_size--;
	tide_cipher_encrypt(dialler, sealed, TEXT, TEXT_SIZE);
	for (size_t i = 0; i < tide_count(terms); i++) {
		struct tide_cipher *listener = create(terms[i]);

		cr_expect_eq(opens(listener, sealed), i == 0, "terms %zu", i);
		tide_cipher_destroy(listener);
	}
	tide_cipher_destroy(dialler);
}

Test(cipher, a_share_of_zeros_is_refused)
{
	struct tide_cipher_terms terms = terms_of(true, false);
	struct tide_cipher *cipher = NULL;

	terms.theirs = (const uint8_t[TIDE_KEY_SHARE_SIZE]){0};
	cr_expect_eq(tide_cipher_create(&terms, &cipher), -EPROTO);
}

/* One end of a connection. The test is the network, at the other end of its socket. */
struct end {
	struct tide_records *records;
	int socket, network;
};

static struct end open_end(bool dialler, bool aes)
{
	struct tide_records *records = tide_records_create();
	int fds[2];

	cr_assert(records && !socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
	tide_records_start(records, fds[0], create(terms_of(dialler, aes)));
	return (struct end){records, fds[0], fds[1]};
}

static void close_end(struct end end)
{
	tide_records_destroy(end.records);
	close(end.socket);
	close(end.network);
}

static ssize_t read_into(struct end end, uint8_t *to, size_t size)
{
	size_t half = size / 2;
	const struct tide_read_plan plan = {
		.parts = {{to, half}, {to + half, size - half}}, .count = 2, .size = size};

	return tide_records_read(end.records, &plan);
}

/* Only the `intact` records at the start may be read, and nothing else may touch the buffer. */
static void expect_cut_short(bool aes, const uint8_t *wire, size_t size, size_t intact)
{
	struct end end = open_end(false, aes);
	uint8_t got[4 * TEXT_SIZE] = {0}, wanted[sizeof(got)] = {0};

	for (size_t i = 0; i < intact; i++)
		memcpy(wanted + i * TEXT_SIZE, TEXT, TEXT_SIZE);
	cr_assert_eq(write(end.network, wire, size), (ssize_t) size);
	shutdown(end.network, SHUT_WR);
	cr_assert_eq(read_into(end, got, sizeof(got)), (ssize_t) (intact * TEXT_SIZE));
	cr_assert_lt(read_into(end, got, sizeof(got)), 0);
	cr_assert(!memcmp(got, wanted, sizeof(got)) && !tide_records_hold_input(end.records));
	close_end(end);
}

Test(cipher, no_record_is_read_once_any_byte_is_flipped_dropped_or_repeated)
{
	const struct tide_segment segment = {.bytes = (uint8_t *) TEXT, .size = TEXT_SIZE};

	for (int aes = 0; aes <= tide_cipher_has_aes(); aes++) {
		struct end end = open_end(true, aes);
		uint8_t wire[3 * RECORD_SIZE], changed[sizeof(wire) + 1];

		for (int i = 0; i < 3; i++)
			cr_assert_eq(tide_records_write(end.records, &segment, 0, false),
				     TEXT_SIZE);
		cr_assert_eq(read(end.network, wire, sizeof(wire)), sizeof(wire));
		expect_cut_short(aes, wire, sizeof(wire), 3);
		for (size_t at = RECORD_SIZE; at < 2 * RECORD_SIZE; at++) {
			memcpy(changed, wire, sizeof(wire));
			changed[at] ^= 1;
			expect_cut_short(aes, changed, sizeof(wire), 1);

			/* In a run of equal bytes, the damage may show only in the next record. */
			memcpy(changed + at, wire + at + 1, sizeof(wire) - at - 1);
			expect_cut_short(aes, changed, sizeof(wire) - 1,
					 1 + !memcmp(changed, wire, 2 * RECORD_SIZE));
			changed[at] = wire[at];
			memcpy(changed + at + 1, wire + at, sizeof(wire) - at);
			expect_cut_short(aes, changed, sizeof(wire) + 1,
					 1 + !memcmp(changed, wire, 2 * RECORD_SIZE));
		}
		close_end(end);
	}
}

#define STREAM_SIZE (2 * TIDE_MIB)
#define SEGMENTS_MAX 4

/* Offers a chain that goes on from `written`, and reaches at least as far as any before it. */
static size_t write_some(struct end end, uint8_t *bytes, size_t written, size_t committed,
			 struct dice *dice)
{
	struct tide_segment *chain = NULL;
	ssize_t taken;

	for (size_t i = 1; i <= SEGMENTS_MAX; i++) {
		struct tide_segment *segment = malloc(sizeof(*segment));
		size_t left = committed - written;
		size_t size = i == SEGMENTS_MAX ? left : roll(dice, (uint32_t) left + 1);

		committed -= size;
		*segment = (struct tide_segment){chain, .bytes = bytes + committed, .size = size};
		chain = segment;
	}
	taken = tide_records_write(end.records, chain, 0, roll(dice, 2));
	for (struct tide_segment *next; chain; chain = next) {
		next = chain->next;
		free(chain);
	}
	cr_assert_geq(taken, 0);
	return (size_t) taken;
}

static size_t some_size(struct dice *dice)
{
	return 1 + roll(dice, roll(dice, 2) ? 50 : 100000);
}

static void carry_some(struct end from, struct end to, size_t most)
{
	static uint8_t bytes[100000];
	ssize_t size = recv(from.network, bytes, most, MSG_PEEK);

	if (size > 0)
		size = write(to.network, bytes, (size_t) size);
	if (size > 0)
		cr_assert_eq(read(from.network, bytes, (size_t) size), size);
}

Test(cipher, a_stream_arrives_whole_however_it_is_cut)
{
	static uint8_t sent[STREAM_SIZE], got[STREAM_SIZE];
	struct dice dice = {1};

	for (size_t i = 0; i < sizeof(sent); i++)
		sent[i] = (uint8_t) roll(&dice, 256);
	for (int aes = 0; aes <= tide_cipher_has_aes(); aes++) {
		struct end from = open_end(true, aes), to = open_end(false, aes);
		size_t committed = 0, written = 0, received = 0, held = 0;

		setsockopt(from.socket, SOL_SOCKET, SO_SNDBUF, &(int){16384}, sizeof(int));
		memset(got, 0, sizeof(got));
		while (received < sizeof(got)) {
			size_t wanted = some_size(&dice), unread;
			ssize_t size;

			if (committed == written)
				committed += some_size(&dice);
			committed = tide_min(committed, sizeof(sent));
			written += write_some(from, sent, written, committed, &dice);
			held += tide_records_hold_output(from.records);
			carry_some(from, to, some_size(&dice));
			wanted = tide_min(wanted, sizeof(got) - received);
			unread = roll(&dice, 2) ? tide_records_unread(to.records) : 0;
			size = read_into(to, got + received, wanted);
			cr_assert_geq(size, (ssize_t) tide_min(unread, wanted));
			cr_assert((size_t) size == wanted || !tide_records_hold_input(to.records));
			received += (size_t) size;
			cr_assert_leq(received, written);
		}
		cr_expect(!memcmp(sent, got, sizeof(got)));
		cr_expect_gt(held, 0, "no record was written in part");
		close_end(from);
		close_end(to);
	}
}
