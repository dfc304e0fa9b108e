// What the loader asks a library before it uses the kernels.
#ifdef __x86_64__
#include <cpuid.h>
#endif

#pragma GCC visibility push(default)

// A hash of the C++ sources, from the build. A program runs only on the kernels it was made for.
extern "C" const char* jaxpool_source_digest() { return JAXPOOL_SOURCE_DIGEST; }

// The widest library that this CPU can run: 0 for the baseline, 1 for AVX2 and 2 for AVX-512. It
// checks every feature that hatch_build.py enables for each.
extern "C" int jaxpool_instruction_level() {
#ifdef __x86_64__
  // Older compilers have no name for F16C in __builtin_cpu_supports.
  unsigned eax, ebx, ecx, edx;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  if (!f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  return 1 + (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
              __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"));
#else
  return 0;
#endif
}

#pragma GCC visibility pop
