/* The handshake's bytes, its checks and its chain of MACs. */
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include "link/credit.h"
#include "link/handshake.h"
#include "transport/table.h"
#include "unit/golden.h"

#define KEY "open sesame"
#define DIALLER TIDE_HELLO_DIALLER
#define LISTENER 0U

/* What lies between the flags and the nonce, and what follows the MAC. */
#define HELLO_HEAD "0500 02000000 0807060504030201 8100000000000040 "
#define HELLO_DIALLED " c0000209 @64 00000000 7856 0200 7368617265 @104 "
#define HELLO_ADDRESSES " @136 c0000201 @152 00000000 3412 0200 fe80 @175 01 03000000 3412 0a00"

/* All between the type and the MAC. */
#define CM_MSG_BODY                                                                                \
	" 02 01 04 00000800 60ea0000 02000000 10270000 01000000 8877665544332211"                  \
	" 0e0d0c0b0a000000 d204000000000000 70617468 @112 6869 @368 "

TestSuite(handshake, .timeout = 60);

static struct tide_transcript keyed(const char *key)
{
	struct tide_transcript transcript = {0};
	int result = tide_key_set(&transcript.key, key, strlen(key));

#ifndef HAVE_LIBSODIUM
	if (result == -FI_ENOSYS)
		cr_skip_test("this build has no libsodium");
#endif
	cr_assert_eq(result, 0);
	return transcript;
}

static struct tide_hello say_hello(struct tide_transcript *transcript, unsigned flags,
				   uint8_t nonce)
{
	struct tide_hello hello = {
		.flags = (uint16_t) flags,
		.transports = 1 << TIDE_SHM | 1 << TIDE_TCP,
		.address_count = 2,
		.incarnation = 0x0102030405060708,
		.features = 0x4000000000000081,
		.dialled = {.ip = {192, 0, 2, 9}, .port = 0x5678, .family = AF_INET},
		.key_share = "share",
		.addresses = {{.ip = {192, 0, 2, 1}, .port = 0x1234, .family = AF_INET},
			      {.ip = {0xfe, 0x80, [15] = 1},
			       .scope = 3,
			       .port = 0x1234,
			       .family = AF_INET6}},
	};

	memset(hello.nonce, nonce, sizeof(hello.nonce));
	tide_hello_seal(transcript, &hello);
	return hello;
}

static struct tide_cm_msg say(struct tide_transcript *transcript, enum tide_cm_msg_type type)
{
	struct tide_cm_msg msg = {
		.type = (uint8_t) type,
		.transport = TIDE_TCP,
		.extra = 1,
		.rx_contexts = 4,
		.linger_ms = 10000,
		.over_bound = 1,
		.window = 512 * 1024,
		.timeout_ms = 60000,
		.data_size = 2,
		.epoch = 0x1122334455667788,
		.received = 0x0a0b0c0d0e,
		.age_ms = 1234,
		.path_info = "path",
		.data = "hi",
	};

	tide_cm_msg_seal(transcript, &msg);
	return msg;
}

/* A handshake in which the hellos have passed. */
struct handshake {
	struct tide_transcript dialler;
	struct tide_transcript listener;
	struct tide_hello hello;
	struct tide_hello reply;
};

static struct handshake after_hellos(const char *key, uint8_t dialler_nonce, uint8_t listener_nonce)
{
	struct handshake handshake = {.dialler = keyed(key), .listener = keyed(key)};

	handshake.hello = say_hello(&handshake.dialler, DIALLER, dialler_nonce);
	cr_assert_eq(tide_hello_check(&handshake.listener, &handshake.hello, DIALLER),
		     TIDE_VERDICT_GOOD);
	handshake.reply = say_hello(&handshake.listener, LISTENER, listener_nonce);
	cr_assert_eq(tide_hello_check(&handshake.dialler, &handshake.reply, LISTENER),
		     TIDE_VERDICT_GOOD);
	return handshake;
}

static struct tide_cm_msg pass(struct tide_transcript *from, struct tide_transcript *to,
			       enum tide_cm_msg_type type)
{
	struct tide_cm_msg msg = say(from, type);

	cr_assert_eq(tide_cm_msg_check(to, &msg), TIDE_VERDICT_GOOD, "cm_msg %d", type);
	return msg;
}

/* These two leave the caller's transcript as it was. */
static enum tide_verdict judge_hello(struct tide_transcript transcript, struct tide_hello hello)
{
	return tide_hello_check(&transcript, &hello, DIALLER);
}

static enum tide_verdict judge_cm_msg(struct tide_transcript transcript, struct tide_cm_msg msg)
{
	return tide_cm_msg_check(&transcript, &msg);
}

Test(handshake, golden_bytes_without_a_key)
{
	static const char *const cm_msgs[] = {
		[TIDE_CM_MSG_OPEN] = "01" CM_MSG_BODY "@400",
		[TIDE_CM_MSG_ACCEPT] = "02" CM_MSG_BODY "@400",
		[TIDE_CM_MSG_DEFER] = "03" CM_MSG_BODY "@400",
		[TIDE_CM_MSG_REFUSE] = "04" CM_MSG_BODY "@400",
		[TIDE_CM_MSG_CONFIRM] = "05" CM_MSG_BODY "@400",
		[TIDE_CM_MSG_TRIAL] = "06" CM_MSG_BODY "@400",
		[TIDE_CM_MSG_SENTINEL] = "07" CM_MSG_BODY "@400",
	};
	struct tide_transcript transcript = {0};
	struct tide_hello hello = say_hello(&transcript, DIALLER | TIDE_HELLO_CONNECTED, 0xa1);
	struct handshake handshake = after_hellos("", 1, 2);

	expect_golden(&hello, tide_hello_size(&hello),
		      "74696465 03000000 0300 " HELLO_HEAD
		      "a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1" HELLO_DIALLED HELLO_ADDRESSES);
	for (enum tide_cm_msg_type type = TIDE_CM_MSG_OPEN; type <= TIDE_CM_MSG_SENTINEL; type++) {
		struct tide_cm_msg msg = pass(&handshake.dialler, &handshake.listener, type);

		expect_golden(&msg, sizeof(msg), cm_msgs[type]);
	}
}

/* Each MAC is HMAC-SHA256 of the last and the message, as Python's hmac module gives it. */
Test(handshake, golden_bytes_with_a_key)
{
	struct handshake handshake = after_hellos(KEY, 0xa1, 0xb2);
	struct tide_cm_msg open = pass(&handshake.dialler, &handshake.listener, TIDE_CM_MSG_OPEN);
	struct tide_cm_msg accept =
		pass(&handshake.listener, &handshake.dialler, TIDE_CM_MSG_ACCEPT);
	struct tide_cm_msg confirm =
		pass(&handshake.dialler, &handshake.listener, TIDE_CM_MSG_CONFIRM);

	expect_golden(
		&handshake.hello, tide_hello_size(&handshake.hello),
		"74696465 03000000 0500 " HELLO_HEAD
		"a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1" HELLO_DIALLED
		"406ea6757e563d56b13eca9044cae0c28924e925df28633cdc88176f5f24a181" HELLO_ADDRESSES);
	expect_golden(
		&handshake.reply, tide_hello_size(&handshake.reply),
		"74696465 03000000 0400 " HELLO_HEAD
		"b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2" HELLO_DIALLED
		"ac9a79d4d1f45fc19a46a19cb41a748ce30da58fff9e4e81fd351cbb15374045" HELLO_ADDRESSES);
	expect_golden(&open, sizeof(open),
		      "01" CM_MSG_BODY
		      "d347bbd54cde9cf38ea392d537f565bcf9cf50c9e5f318d2a3f1976cc7537949");
	expect_golden(&accept, sizeof(accept),
		      "02" CM_MSG_BODY
		      "bcdbff570a343f9e5fefdd2cc0088308c522c2b097eb3f48f8df1c00b27312e8");
	expect_golden(&confirm, sizeof(confirm),
		      "05" CM_MSG_BODY
		      "11093a68094144eb74062db43ab8d3b45055b65eb07506cc710e289c12653577");
}

Test(handshake, another_key_or_none_is_refused)
{
	static const char *const keys[] = {KEY, "open sesamE", "open", ""};

	for (size_t i = 0; i < tide_count(keys); i++) {
		struct tide_transcript dialler = keyed(keys[i]);
		struct tide_hello hello = say_hello(&dialler, DIALLER, 1);

		for (size_t j = 0; j < tide_count(keys); j++)
			cr_expect_eq(judge_hello(keyed(keys[j]), hello),
				     i == j ? TIDE_VERDICT_GOOD : TIDE_VERDICT_KEY, "'%s' to '%s'",
				     keys[i], keys[j]);
	}
}

Test(handshake, the_mac_covers_every_byte)
{
	struct handshake handshake = after_hellos(KEY, 1, 2);
	struct tide_cm_msg open = say(&handshake.dialler, TIDE_CM_MSG_OPEN);
	struct tide_transcript fresh = keyed(KEY);

	for (size_t i = 0; i < tide_hello_size(&handshake.hello); i++) {
		struct tide_hello changed = handshake.hello;

		((uint8_t *) &changed)[i] ^= 1U << i % 8;
		cr_assert_neq(judge_hello(fresh, changed), TIDE_VERDICT_GOOD, "byte %zu", i);
	}
	for (size_t i = 0; i < sizeof(open); i++) {
		struct tide_cm_msg changed = open;

		((uint8_t *) &changed)[i] ^= 1U << i % 8;
		cr_assert_eq(judge_cm_msg(handshake.listener, changed), TIDE_VERDICT_KEY,
			     "byte %zu", i);
	}
}

Test(handshake, a_recorded_handshake_fails_against_a_new_nonce)
{
	struct handshake recorded = after_hellos(KEY, 1, 2), to_listener = after_hellos(KEY, 1, 3);
	struct tide_cm_msg open = say(&recorded.dialler, TIDE_CM_MSG_OPEN);
	struct tide_transcript dialler = keyed(KEY);

	cr_expect_eq(judge_cm_msg(recorded.listener, open), TIDE_VERDICT_GOOD);
	cr_expect_eq(judge_cm_msg(to_listener.listener, open), TIDE_VERDICT_KEY);
	say_hello(&dialler, DIALLER, 4);
	cr_expect_eq(tide_hello_check(&dialler, &recorded.reply, LISTENER), TIDE_VERDICT_KEY);
}

Test(handshake, a_message_that_is_repeated_reflected_or_early_is_refused)
{
	struct handshake handshake = after_hellos(KEY, 1, 2);
	struct tide_transcript before_open = handshake.listener, dialler = keyed(KEY);
	struct tide_cm_msg open = pass(&handshake.dialler, &handshake.listener, TIDE_CM_MSG_OPEN);
	struct tide_hello hello = say_hello(&dialler, DIALLER, 1);

	cr_expect_eq(judge_cm_msg(handshake.listener, open), TIDE_VERDICT_KEY);
	cr_expect_eq(judge_cm_msg(handshake.dialler, open), TIDE_VERDICT_KEY);
	cr_expect_eq(judge_cm_msg(before_open, say(&handshake.dialler, TIDE_CM_MSG_CONFIRM)),
		     TIDE_VERDICT_KEY);
	cr_expect_eq(tide_hello_check(&dialler, &hello, LISTENER), TIDE_VERDICT_MALFORMED);
}

/* Another version may lay out all but the preamble differently, so nothing else may count. */
Test(handshake, another_protocol_or_version_is_told_by_the_preamble)
{
	struct tide_hello hello = {.preamble = {{'t', 'i', 'd', 'e'}, TIDE_WIRE_VERSION + 1}};

	cr_expect_eq(tide_preamble_check(&hello.preamble), TIDE_VERDICT_VERSION);
	cr_expect_eq(judge_hello(keyed(""), hello), TIDE_VERDICT_VERSION);
	cr_expect_not_null(strstr(tide_verdict_text(TIDE_VERDICT_VERSION), "wire version"));
	hello.preamble = (struct tide_preamble){{'G', 'E', 'T', ' '}, TIDE_WIRE_VERSION};
	cr_expect_eq(judge_hello(keyed(""), hello), TIDE_VERDICT_NOT_TIDE);
}

Test(handshake, another_type_of_endpoint_is_refused)
{
	struct tide_transcript open = keyed("");
	struct tide_hello hello = say_hello(&open, DIALLER | TIDE_HELLO_CONNECTED, 1);

	cr_expect_eq(judge_hello(open, hello), TIDE_VERDICT_ENDPOINT_TYPE);
	cr_expect_eq(tide_hello_check(&open, &hello, DIALLER | TIDE_HELLO_CONNECTED),
		     TIDE_VERDICT_GOOD);
}

Test(handshake, unknown_features_and_transports_are_no_fault)
{
	struct tide_transcript dialler = keyed(KEY);
	struct tide_hello hello = say_hello(&(struct tide_transcript){0}, DIALLER, 1);

	hello.features = UINT64_MAX;
	hello.transports = UINT16_MAX;
	tide_hello_seal(&dialler, &hello);
	cr_expect_eq(judge_hello(keyed(KEY), hello), TIDE_VERDICT_GOOD);
}

Test(handshake, a_malformed_hello_is_refused)
{
	struct tide_transcript open = keyed("");
	struct tide_hello hellos[8];

	for (size_t i = 0; i < tide_count(hellos); i++)
		hellos[i] = say_hello(&open, DIALLER, 1);
	hellos[0].incarnation = 0;
	hellos[1].address_count = 0;
	hellos[2].address_count = 3;
	hellos[3].addresses[1].family = AF_UNIX;
	hellos[4].flags |= 0x8000;
	hellos[5].flags = LISTENER;
	hellos[7].addresses[0] = (struct tide_addr){.port = 1, .family = AF_INET};
	for (size_t i = 2; i < TIDE_HELLO_ADDRESSES; i++)
		hellos[6].addresses[i] = hellos[6].addresses[0];
	hellos[6].address_count = TIDE_HELLO_ADDRESSES;
	cr_expect_eq(judge_hello(open, hellos[6]), TIDE_VERDICT_GOOD);
	cr_expect_eq(tide_hello_size(&hellos[6]), sizeof(hellos[6]));
	hellos[6].address_count++;
	cr_expect_eq(tide_hello_size(&hellos[6]), TIDE_HELLO_HEAD);
	for (size_t i = 0; i < tide_count(hellos); i++)
		cr_expect_eq(judge_hello(open, hellos[i]), TIDE_VERDICT_MALFORMED, "case %zu", i);
}

Test(handshake, a_malformed_cm_msg_is_refused)
{
	static const struct tide_cm_msg good[] = {
		{.type = TIDE_CM_MSG_OPEN, .window = TIDE_CREDIT_WINDOW_MIN},
		{.type = TIDE_CM_MSG_ACCEPT, .window = TIDE_CREDIT_WINDOW_MAX},
		{.type = TIDE_CM_MSG_REFUSE, .data_size = TIDE_HANDSHAKE_DATA_MAX},
	};
	static const struct tide_cm_msg bad[] = {
		{.type = 0},
		{.type = TIDE_CM_MSG_SENTINEL + 1},
		{.type = TIDE_CM_MSG_CONFIRM, .sentinel = TIDE_SENTINEL_NEEDED + 1},
		{.type = TIDE_CM_MSG_CONFIRM, .transport = TIDE_HELLO_TRANSPORTS},
		{.type = TIDE_CM_MSG_OPEN, .window = TIDE_CREDIT_WINDOW_MIN - 1},
		{.type = TIDE_CM_MSG_ACCEPT, .window = TIDE_CREDIT_WINDOW_MAX + 1},
		{.type = TIDE_CM_MSG_REFUSE, .data_size = TIDE_HANDSHAKE_DATA_MAX + 1},
	};

	for (size_t i = 0; i < tide_count(good); i++)
		cr_expect_eq(judge_cm_msg(keyed(""), good[i]), TIDE_VERDICT_GOOD, "case %zu", i);
	for (size_t i = 0; i < tide_count(bad); i++)
		cr_expect_eq(judge_cm_msg(keyed(""), bad[i]), TIDE_VERDICT_MALFORMED, "case %zu",
			     i);
}

Test(handshake, a_key_that_cannot_be_used_is_an_error)
{
	static const uint8_t bytes[TIDE_AUTH_KEY_MAX + 1] = {1};
	struct tide_key key = {0};

	cr_expect_eq(tide_key_set(&key, bytes, sizeof(bytes)), -FI_EINVAL);
	cr_expect_eq(tide_key_set(&key, NULL, 1), -FI_EINVAL);
	cr_expect_eq(key.size, 0);
#ifdef HAVE_LIBSODIUM
	cr_expect_eq(tide_key_set(&key, bytes, TIDE_AUTH_KEY_MAX), 0);
#else
	cr_expect_eq(tide_key_set(&key, bytes, TIDE_AUTH_KEY_MAX), -FI_ENOSYS);
#endif
}
