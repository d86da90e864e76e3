"""The JIT compiler's cache, and SIMD vectors for kernels."""
