/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core.h"

#include "os/process.h"
#include "shm/api/ep.h"
#include "shm/core/env.h"

#define API_VERSION FI_VERSION(1, 17)
/* All parts of a message are posted at once. */
#define LEAST_TX_SIZE 1024
/* Messages are taken in order, so to buffer more only hides a slow reader from its sender. */
#define UNEXPECTED_LIMIT (4 * MIB)

unsigned int core_generation;
static struct core_domain own;
static _Thread_local char last_warning[512];

/* An info and all that it points at, but for the provider's constant names. */
struct whole_info {
	struct fi_info info;
	struct fi_tx_attr tx;
	struct fi_rx_attr rx;
	struct fi_ep_attr ep;
	struct fi_domain_attr domain;
	struct fi_fabric_attr fabric;
	char addresses[2][WIRE_NAME_MAX];
};

static void *copy_address(char to[WIRE_NAME_MAX], const void *from, size_t len)
{
	return from ? memcpy(to, from, min_u64(len, WIRE_NAME_MAX)) : NULL;
}

static struct fi_info *copy_info(const struct fi_info *info)
{
	struct whole_info *whole = malloc(sizeof(*whole));

	if (!whole)
		return NULL;
	*whole = (struct whole_info){ *info,	      *info->tx_attr,	  *info->rx_attr,
				      *info->ep_attr, *info->domain_attr, *info->fabric_attr };
	whole->info.tx_attr = &whole->tx;
	whole->info.rx_attr = &whole->rx;
	whole->info.ep_attr = &whole->ep;
	whole->info.domain_attr = &whole->domain;
	whole->info.fabric_attr = &whole->fabric;
	whole->info.src_addr = copy_address(whole->addresses[0], info->src_addr, info->src_addrlen);
	whole->info.dest_addr =
		copy_address(whole->addresses[1], info->dest_addr, info->dest_addrlen);
	return &whole->info;
}

void core_free_info(struct fi_info *info)
{
	free(info);
}

static int log_enabled(const struct fi_provider *provider, enum fi_log_level level,
		       enum fi_log_subsys subsystem)
{
	return level == FI_LOG_WARN;
}

static PRINTF_LIKE(6, 7) void keep_warning(const struct fi_provider *provider,
					   enum fi_log_level level, enum fi_log_subsys subsystem,
					   const char *function, int line, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(last_warning, sizeof(last_warning), format, args);
	va_end(args);
	last_warning[strcspn(last_warning, "\n")] = '\0';
}

/* The provider then takes each variable from the environment. */
static int define_param(const struct fi_provider *provider, const char *name,
			enum fi_param_type type, const char *help, ...)
{
	return 0;
}

static int get_param(struct fi_provider *provider, const char *name, void *value)
{
	return -FI_ENODATA;
}

static const char *describe_code(int code)
{
	return strerror(code);
}

static char *name_bits(char *text, size_t len, const void *bits, enum fi_type type)
{
	snprintf(text, len, "bits");
	return text;
}

static uint32_t version(void)
{
	return API_VERSION;
}

static void forget_parents(void)
{
	core_generation++;
	own = (struct core_domain){ 0 };
}

static bool start_provider(void)
{
	util_core = (struct util_core){ .dupinfo = copy_info,
					.freeinfo = core_free_info,
					.log = keep_warning,
					.log_enabled = log_enabled,
					.param_define = define_param,
					.param_get = get_param,
					.strerror = describe_code,
					.tostr_r = name_bits,
					.version = version };
	shm_provider_describe();
	shm_env.tx_size = max_u64(shm_env.tx_size, LEAST_TX_SIZE);
	if (!getenv("FI_SHM_UNEXPECTED_LIMIT"))
		shm_env.unexpected_limit = UNEXPECTED_LIMIT;
	return shm_provider_start() && !pthread_atfork(NULL, NULL, forget_parents) &&
	       !atexit(util_provider.cleanup);
}

static int open_domain(void)
{
	static char name[] = "shm";
	/* A message of up to 256 KiB then needs no poll of its receiver, as in a pipe. */
	const struct fi_info hints = {
		.caps = FI_TAGGED,
		.tx_attr = &(struct fi_tx_attr){ .op_flags = FI_INJECT_COMPLETE },
		.ep_attr = &(struct fi_ep_attr){ .type = FI_EP_MSG },
		.fabric_attr = &(struct fi_fabric_attr){ .prov_name = name },
	};
	int err =
		own.info ? 0 : util_provider.getinfo(API_VERSION, NULL, NULL, 0, &hints, &own.info);

	if (!err && !own.fabric) {
		own.info->fabric_attr->api_version = API_VERSION;
		err = util_provider.fabric(own.info->fabric_attr, &own.fabric, NULL);
	}
	return err ? err : fi_domain(own.fabric, own.info, &own.domain, NULL);
}

const struct core_domain *core_domain(void)
{
	static bool has_started;
	int err;

	*last_warning = '\0';
	if (own.domain)
		return &own;
	if (os_missing_support())
		return (void *)raise_os_error(ENOSYS, os_missing_support());
	has_started = has_started || start_provider();
	err = has_started ? open_domain() : -FI_ENOMEM;
	return err ? (void *)core_raise(err) : &own;
}

PyObject *core_raise(ssize_t err)
{
	const int code = -err < FI_ERRNO_OFFSET ? (int)-err : EIO;

	raise_os_error(code, *last_warning ? last_warning : strerror(code));
	*last_warning = '\0';
	return NULL;
}

PyObject *core_fileno(struct fid *queue)
{
	int fd = -1;

	fi_control(queue, FI_GETWAIT, &fd);
	return PyLong_FromLong(fd);
}

bool core_arm(struct fid *queue)
{
	return !fi_trywait(own.fabric, &queue, 1);
}
