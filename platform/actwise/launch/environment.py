"""The environment variables of a process that trains."""

_WEIGHTS_PER_THREAD = 2048
"""With a smaller share of a matrix, a thread costs more to wake than it saves."""
CPU_ENVIRONMENT = {
    # glibc would hand every large tensor back to the kernel, which must then zero its pages again.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 36),
    # Its caches of small blocks keep freed tensors from merging, so the heap would keep growing.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
    # A thread that spins while another process has its partner's core slows a step severalfold.
    "GOMP_SPINCOUNT": "10000",
}


def worker_environment(cpus: int, on_gpu: bool, hidden_size: int) -> dict[str, str]:
    threads = min(cpus, max(1, hidden_size**2 // _WEIGHTS_PER_THREAD))
    return {"OMP_NUM_THREADS": str(threads)} | ({} if on_gpu else CPU_ENVIRONMENT)
