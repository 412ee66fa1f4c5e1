/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reading values as people type them, and printing names so that they stay text. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

/* "65536", "64k", " 64 KiB ", "1.5M", "512Mi": every unit is a power of 1024. */
bool text_to_size(const char *text, size_t *size);

/* "500ms", "30", "30 s", "2min", "1h": a bare number counts seconds. */
bool text_to_ms(const char *text, size_t *ms);

/* 1, yes, true, on and their opposites, in either case. */
bool text_to_bool(const char *text, bool *value);

/* Whether it is this word, in either case and with any space around it. */
bool text_is(const char *text, const char *word);

/* Finds the text between leading and trailing white space, and returns its length. */
size_t text_trim(const char **text, size_t len);

/* A variable of the environment, which is empty if it is not set. */
const char *text_variable(const char *name);

/* Whether it is set to a word for yes, or with false to one for no. */
bool text_variable_says(const char *name, bool answer);

struct text {
	char chars[1024];
};

/* A variable without the space around it. One that is blank, not set or too long gives the
 * fallback. */
struct text text_variable_or(const char *name, const char *fallback);

struct short_text {
	char chars[16];
};

/* A size for people: "64 MiB", "1.5 KiB". */
struct short_text text_of_size(size_t size);

/* A name with each control character, backslash and byte of broken UTF-8 as \xNN. */
struct text text_printable(const char *name);

#endif
