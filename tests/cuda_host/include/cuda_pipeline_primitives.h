#pragma once

#include <cstddef>

// A copy happens only when it has been committed and waited for.
void __pipeline_memcpy_async(void* to_shared, const void* from_global, size_t bytes);
void __pipeline_commit();
void __pipeline_wait_prior(size_t pending);
