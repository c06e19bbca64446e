"""Where an AMD GPU differs. The names and numbers are those of ROCm 7's runtime, and of CuPy 14's build for it."""

# The driver's functions, by the names that they have in driver.cpp.
NAMES = {
    "cuLaunchKernel": "hipModuleLaunchKernel",
    "cudaGetLastError": "hipGetLastError",
    "cuCtxSynchronize": "hipDeviceSynchronize",
    "cuMemcpyHtoDAsync_v2": "hipMemcpyHtoDAsync",
    "cuMemcpyDtoHAsync_v2": "hipMemcpyDtoHAsync",
    "cuStreamBeginCapture_v2": "hipStreamBeginCapture",
} | {
    f"cu{name}": f"hip{name}"
    for name in (
        *("FuncGetAttribute", "MemsetD8Async", "StreamSynchronize", "StreamWaitEvent", "StreamEndCapture"),
        *("EventRecord", "EventSynchronize", "EventElapsedTime", "GraphInstantiateWithFlags", "GraphLaunch"),
        *("GraphGetNodes", "GraphGetEdges", "GraphNodeGetType", "GraphDestroy", "GraphExecDestroy"),
    )
}
# CuPy's constants, which are not the runtime's.
CUPY_ATTRIBUTES = {
    "cudaDevAttrClockRate": 11,
    "cudaDevAttrMemoryClockRate": 12,
    "cudaDevAttrGlobalMemoryBusWidth": 13,
    "cudaDevAttrMultiProcessorCount": 14,
    "cudaDevAttrIntegrated": 25,
    "cudaDevAttrKernelExecTimeout": 39,
    "cudaDevAttrEccEnabled": 41,
}
