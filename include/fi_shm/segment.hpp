// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// A C++11 owner for a segment. Failures throw std::system_error. See fi_shm_seg(3).
#ifndef FI_SHM_SEGMENT_HPP
#define FI_SHM_SEGMENT_HPP

#include <cerrno>
#include <climits>
#include <fi_shm/segment.h>
#include <memory>
#include <string>
#include <system_error>
#include <type_traits>

namespace fi_shm {

class segment {
public:
	explicit segment(const fi_shm_seg_attr &attr) : segment(fi_shm_seg_open, attr) {}

	// If this caller creates it, load(data, size) fills it first. An exception aborts the
	// creation, and so does a result of false, of a number other than 0, or of an error_code.
	template <typename Loader>
	segment(const fi_shm_seg_attr &attr, Loader &&load) : segment(fi_shm_seg_begin, attr)
	{
		if (created())
			fill(load, std::is_void<decltype(load(data(), size()))>());
		check(fi_shm_seg_publish(get()));
	}

	void *data() const noexcept { return fi_shm_seg_addr(get()); }
	size_t size() const noexcept { return fi_shm_seg_size(get()); }
	const char *name() const noexcept { return fi_shm_seg_name(get()); }
	bool created() const noexcept { return fi_shm_seg_created(get()); }
	fi_shm_seg *get() const noexcept { return seg_.get(); }

	int fd() { return check(fi_shm_seg_fd(get())); }
	void grow(size_t size) { check(fi_shm_seg_grow(get(), size)); }
	void seal() { check(fi_shm_seg_seal(get())); }

private:
	struct closer {
		void operator()(fi_shm_seg *seg) const noexcept { fi_shm_seg_close(seg); }
	};

	segment(int (*open)(const fi_shm_seg_attr *, fi_shm_seg **), const fi_shm_seg_attr &attr)
	{
		fi_shm_seg *seg;

		check(open(&attr, &seg));
		seg_.reset(seg);
	}

	template <typename Loader> void fill(Loader &load, std::true_type) { load(data(), size()); }

	template <typename Loader> void fill(Loader &load, std::false_type)
	{
		if (const std::error_code error = error_of(load(data(), size())))
			throw std::system_error(error, std::string("segment \"") + name() + "\": its loader failed");
	}

	static std::error_code error_of(std::error_code error) { return error; }
	static std::error_code error_of(bool loaded) { return error_of(loaded ? 0 : ECANCELED); }

	template <typename Number> static std::error_code error_of(Number result)
	{
		static_assert(std::is_integral<Number>::value || std::is_enum<Number>::value,
			      "a loader returns nothing, a bool, an errno or a std::error_code");
		const long long code = static_cast<long long>(result);

		if (code < -INT_MAX || code > INT_MAX)
			return error_of(false);
		return std::error_code(static_cast<int>(code < 0 ? -code : code), std::generic_category());
	}

	static int check(int result)
	{
		if (result < 0)
			throw std::system_error(-result, std::generic_category(), fi_shm_seg_errmsg());
		return result;
	}

	std::unique_ptr<fi_shm_seg, closer> seg_;
};

} // namespace fi_shm

#endif
