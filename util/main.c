/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_shm: the command line. */
#include "command.h"

#include "rank.h"
#include "segment/segment.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

static const char usage[] =
	"Usage: fi_shm COMMAND [OPTION]...\n"
	"See and mend the shared memory of libfabric's shm provider and of libfi_shm.\n"
	"\n"
	"  ls [--json] [--dir DIR]                  list segments and endpoints\n"
	"  clean [--dry-run] [--json] [--dir DIR]   remove what is stale and yours (root: all)\n"
	"  rm [--dir DIR] NAME...                   remove segments, kept or in use\n"
	"  stat [--json] [--dir DIR]                show what running endpoints do\n"
	"  doctor [--json]                          check this node, and name the remedies\n"
	"  run [--all] [--network NAME] [--dry-run] [--] COMMAND...\n"
	"                                           run a program, or mpirun, over the provider\n"
	"  bench [--device cuda] [--max-size SIZE] [--ranks N] [--csv FILE] [--svg FILE]\n"
	"                                           race the provider against the built-in one\n"
	"  --help, --version\n"
	"\n"
	"Exit status: 0 fine, 1 trouble, 2 bad usage. See fi_shm(1).\n";

static const struct command {
	const char *name;
	int (*run)(const struct options *options);
	/* The letters of the long options that it takes. */
	const char *takes;
} commands[] = {
	{ "ls", command_ls, "jd" },	     { "clean", command_clean, "jdn" },
	{ "stat", command_stat, "jd" },	     { "doctor", command_doctor, "j" },
	{ "bench", command_bench, "csmrv" }, { "run", command_run, "anw" },
	{ "rm", command_rm, "d" },
};

static const struct option long_options[] = {
	{ "json", no_argument, NULL, 'j' },
	{ "dry-run", no_argument, NULL, 'n' },
	{ "dir", required_argument, NULL, 'd' },
	{ "csv", required_argument, NULL, 'c' },
	{ "svg", required_argument, NULL, 's' },
	{ "help", no_argument, NULL, 'h' },
	{ "max-size", required_argument, NULL, 'm' },
	{ "ranks", required_argument, NULL, 'r' },
	{ "all", no_argument, NULL, 'a' },
	{ "device", required_argument, NULL, 'v' },
	{ "network", required_argument, NULL, 'w' },
	{ 0 },
};

int complain(int code, const char *format, ...)
{
	va_list args;

	fputs("fi_shm: ", stderr);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
	return code;
}

void json_text(const char *key, const char *text)
{
	const struct text printable = text_printable(text);

	printf("\"%s\": \"", key);
	for (const char *at = printable.chars; *at; at++) {
		if (*at == '\\' || *at == '"')
			fputs(*at == '"' ? "\\\"" : "\\u00", stdout);
		else
			putchar(*at);
		at += *at == '\\';
	}
	putchar('"');
}

void json_next(size_t *count)
{
	fputs((*count)++ ? "},\n {" : "[{", stdout);
}

void json_end(size_t count)
{
	puts(count ? "}]" : "[]");
}

static bool is_same_dir(const char *a, const char *b)
{
	struct stat x;
	struct stat y;

	return !stat(a, &x) && !stat(b, &y) && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

static int run(const struct command *command, int argc, char **argv)
{
	const struct text dir = text_variable_or("FI_SHM_DIR", SEG_DEFAULT_DIR);
	struct options options = { .dir = dir.chars, .max_size = 4 * MIB };
	int letter;

	if (!is_same_dir(options.dir, SEG_DEFAULT_DIR))
		options.other_dir = SEG_DEFAULT_DIR;
	opterr = 0;
	for (int at = 1; (letter = getopt_long(argc, argv, "+:h", long_options, NULL)) != -1;
	     at = optind) {
		if (letter == 'h')
			return fputs(usage, stdout) < 0;
		if (letter == ':')
			return complain(EXIT_USAGE, "%s needs a value",
					text_printable(argv[at]).chars);
		if (!strchr(command->takes, letter))
			return complain(EXIT_USAGE, "%s does not take %s: see fi_shm --help",
					command->name, text_printable(argv[at]).chars);
		options.json |= letter == 'j';
		options.dry_run |= letter == 'n';
		options.all |= letter == 'a';
		options.other_dir = letter == 'd' ? NULL : options.other_dir;
		options.dir = letter == 'd' ? optarg : options.dir;
		options.csv = letter == 'c' ? optarg : options.csv;
		options.svg = letter == 's' ? optarg : options.svg;
		options.network = letter == 'w' ? optarg : options.network;
		options.on_device |= letter == 'v';
		if (letter == 'v' && !text_is(optarg, "cuda"))
			return complain(EXIT_USAGE, "--device is \"%s\": give cuda",
					text_printable(optarg).chars);
		if (letter == 'm' && (!text_to_size(optarg, &options.max_size) ||
				      options.max_size < 8 || options.max_size > GIB))
			return complain(EXIT_USAGE,
					"--max-size is \"%s\": give a size from 8 to 1GiB",
					text_printable(optarg).chars);
		if (letter == 'r' && (optarg[strspn(optarg, "0123456789 ")] ||
				      !text_to_size(optarg, &options.ranks) || options.ranks < 2 ||
				      options.ranks > RANKS_MAX))
			return complain(EXIT_USAGE, "--ranks is \"%s\": give a number from 2 to %d",
					text_printable(optarg).chars, RANKS_MAX);
	}
	options.words = argv + optind;
	if (*options.words && command->run != command_run && command->run != command_rm)
		return complain(EXIT_USAGE, "%s takes no argument such as \"%s\"", command->name,
				text_printable(*options.words).chars);
	return command->run(&options);
}

static int dispatch(int argc, char **argv)
{
	if (argc < 2) {
		fputs(usage, stderr);
		return EXIT_USAGE;
	}
	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcasecmp(argv[1], "help"))
		return fputs(usage, stdout) < 0;
	if (!strcmp(argv[1], "--version") || !strcmp(argv[1], "-V"))
		return puts("fi_shm (" PACKAGE_NAME ") " PACKAGE_VERSION) < 0;
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (!strcasecmp(argv[1], commands[i].name))
			return run(&commands[i], argc - 1, argv + 1);
	return complain(EXIT_USAGE, "\"%s\" is not a command: see fi_shm --help",
			text_printable(argv[1]).chars);
}

int main(int argc, char **argv)
{
	const int code = dispatch(argc, argv);

	return fflush(stdout) ? complain(EXIT_TROUBLE, "cannot write the output: %m") : code;
}
