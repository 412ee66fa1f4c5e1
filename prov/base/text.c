/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "base/text.h"

#include "base/compiler.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct word {
	const char *spellings;
	size_t value;
};

size_t text_trim(const char **text, size_t len)
{
	for (; len && isspace((unsigned char)**text); len--)
		++*text;
	while (len && isspace((unsigned char)(*text)[len - 1]))
		len--;
	return len;
}

bool text_is(const char *text, const char *word)
{
	const size_t len = text_trim(&text, strlen(text));

	return len == strlen(word) && !strncasecmp(text, word, len);
}

/* The spellings of a word each end in '|'. */
static bool find_word(const char *text, const struct word *words, size_t count, size_t *value)
{
	const size_t len = text_trim(&text, strlen(text));

	for (size_t i = 0; i < count; i++) {
		for (const char *at = words[i].spellings; *at; at = strchr(at, '|') + 1) {
			if (strcspn(at, "|") == len && !strncasecmp(at, text, len)) {
				*value = words[i].value;
				return true;
			}
		}
	}
	return false;
}

/* Not strtod(), whose decimal point follows the program's locale. */
static bool read_amount(const char *text, const struct word *units, size_t count, size_t *amount)
{
	__uint128_t digits = 0;
	uint64_t divisor = 1;
	bool in_fraction = false;
	size_t unit;

	text_trim(&text, strlen(text));
	if (!isdigit((unsigned char)*text))
		return false;
	for (; isdigit((unsigned char)*text) || (*text == '.' && !in_fraction); text++) {
		if (*text == '.') {
			in_fraction = true;
			continue;
		}
		digits = digits * 10 + (unsigned int)(*text - '0');
		if (digits > SIZE_MAX ||
		    (in_fraction && __builtin_mul_overflow(divisor, 10, &divisor)))
			return false;
	}
	if (!find_word(text, units, count, &unit) || digits * unit / divisor > SIZE_MAX)
		return false;
	*amount = (size_t)(digits * unit / divisor);
	return true;
}

bool text_to_size(const char *text, size_t *size)
{
	static const struct word units[] = {
		{ "|b|", 1 },
		{ "k|ki|kb|kib|", KIB },
		{ "m|mi|mb|mib|", MIB },
		{ "g|gi|gb|gib|", GIB },
		{ "t|ti|tb|tib|", KIB * GIB },
	};

	return read_amount(text, units, ARRAY_SIZE(units), size);
}

bool text_to_ms(const char *text, size_t *ms)
{
	static const struct word units[] = {
		{ "ms|", 1 }, { "|s|sec|", 1000 }, { "m|min|", 60000 }, { "h|hr|", 3600000 }
	};

	return read_amount(text, units, ARRAY_SIZE(units), ms);
}

bool text_to_bool(const char *text, bool *value)
{
	static const struct word answers[] = { { "0|n|no|false|off|", 0 },
					       { "1|y|yes|true|on|", 1 } };
	size_t answer;

	if (!find_word(text, answers, ARRAY_SIZE(answers), &answer))
		return false;
	*value = answer;
	return true;
}

struct short_text text_of_size(size_t size)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	double amount = (double)size;
	size_t unit = 0;
	struct short_text text;

	for (; amount >= 1024; unit++)
		amount /= 1024;
	snprintf(text.chars, sizeof(text.chars), amount < 100 ? "%.3g %s" : "%.0f %s", amount,
		 units[unit]);
	return text;
}

/* The length of the printable UTF-8 character at the start, or 0. */
static size_t printable_length(const unsigned char *bytes)
{
	static const uint32_t least[] = { [2] = 0xa0, [3] = 0x800, [4] = 0x10000 };
	const size_t len = bytes[0] >= 0xf0 ? 4 : 2 + (bytes[0] >= 0xe0);
	uint32_t point = bytes[0] & (0xffU >> len);

	if (bytes[0] < 0xc0)
		return bytes[0] >= ' ' && bytes[0] <= '~' && bytes[0] != '\\';
	for (size_t i = 1; i < len; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		point = point << 6 | (bytes[i] & 0x3fU);
	}
	return point >= least[len] && point <= 0x10ffff && (point & ~0x7ffU) != 0xd800 ? len : 0;
}

struct text text_printable(const char *name)
{
	const unsigned char *at = (const unsigned char *)name;
	struct text text;
	size_t used = 0;

	while (*at && used + sizeof("\\xNN") <= sizeof(text.chars)) {
		const size_t len = printable_length(at);

		if (len)
			memcpy(text.chars + used, at, len);
		else
			sprintf(text.chars + used, "\\x%02x", *at);
		used += len ? len : strlen("\\xNN");
		at += len ? len : 1;
	}
	text.chars[used] = '\0';
	return text;
}

const char *text_variable(const char *name)
{
	const char *value = getenv(name);

	return value ? value : "";
}

bool text_variable_says(const char *name, bool answer)
{
	bool value;

	return text_to_bool(text_variable(name), &value) && value == answer;
}

struct text text_variable_or(const char *name, const char *fallback)
{
	const char *value = text_variable(name);
	const int len = (int)text_trim(&value, strlen(value));
	struct text text;

	if (len && len < (int)sizeof(text.chars))
		snprintf(text.chars, sizeof(text.chars), "%.*s", len, value);
	else
		snprintf(text.chars, sizeof(text.chars), "%s", fallback);
	return text;
}
