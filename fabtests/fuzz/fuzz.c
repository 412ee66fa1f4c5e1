/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* libFuzzer's entry. The first byte picks what gets the rest: variables, addresses or a lane. */
#include "../fault/forger.h"
#include "base/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static struct forger forger;

static void close_forger(void)
{
	forger_close(&forger);
}

static void read_as_variable(const char *text)
{
	const struct text printable = text_printable(text);
	size_t again;
	size_t size;

	text_to_ms(text, &size);
	text_to_bool(text, &(bool){ false });
	CHECK(!strpbrk(printable.chars, "\n\r\033"));
	if (text_to_size(text, &size) && size < KIB) {
		CHECK(text_to_size(text_of_size(size).chars, &again));
		CHECK(again == size);
	}
}

static void read_as_address(const char *text)
{
	struct fid_av *av = forger.victim.av;
	char name[NAME_SIZE];
	fi_addr_t addrs[2];

	if (fi_av_insert(av, &text, 1, addrs, 0, NULL) == 1) {
		OK(fi_av_lookup(av, *addrs, name, &(size_t){ sizeof(name) }));
		OK(strcmp(name, text));
		OK(fi_av_remove(av, addrs, 1, 0));
	}
	if (fi_av_insertsym(av, text, 2, text + strlen(text) / 2, 1, addrs, 0, NULL) > 0)
		fi_av_remove(av, addrs, 2, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	/* A new victim now and then, as it keeps the forged messages that nobody receives. */
	static unsigned int runs;

	if (!runs++) {
		snprintf(test_dir, sizeof(test_dir), "%s", getenv("FI_SHM_DIR"));
		forger_open(&forger);
		atexit(close_forger);
	} else if (runs % 2000 == 0) {
		forger_close(&forger);
		forger_open(&forger);
	}
	if (len && *data % 4 > 1) {
		forger_play(&forger, data + 1, len - 1);
	} else if (len) {
		char *text = strndup((const char *)data + 1, len - 1);

		CHECK(text);
		(*data % 4 ? read_as_address : read_as_variable)(text);
		free(text);
	}
	return 0;
}
