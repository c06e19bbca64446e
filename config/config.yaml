# Every key, with its default. Remove the # before a key to set it; a key that is set overrides the preset.
# The other values of the presets quick and full follow the default. docs/configuration.md says how to write values.

## The run's name, which is also its folder in results/.
run: default
## quick, standard or full. A key that you set overrides the preset.
preset: standard
## auto, cpu, or a list of indices, UUIDs or PCI addresses.
devices: auto
## The suites to run.
# suites: [memory, hierarchy, transfer, collective, compute, chip, integrity, launch, graph, storm]
## Python files, each of which adds a suite of your own.
# plugins: auto
## The random seed of all test data.
# seed: 1

# When a cell has been sampled enough.
sampling:
  ## The fewest samples of a figure. Six are needed for a 95% confidence interval of the median.
  # min_samples: 6  # full: 9
  ## The most samples of a figure. If it has not reached the precision by then, it is flagged as noisy.
  # max_samples: 200  # full: 1000
  ## Sampling stops when the median's 95% confidence interval is this narrow. 0.005 means ±0.5%. On the device cpu,
  ## which is less steady, it may be ten times as wide.
  # precision: 0.005  # quick: 0.01; full: 0.002
  ## After this many seconds, a cell stops sampling as soon as it has min_samples.
  # budget_s: 1.5  # quick: 0.5; full: 20.0
  ## Measure each cell this many times, each in a new process, to learn how much it varies.
  # processes: 1
  ## Seconds after which a cell counts as hung and is killed.
  # timeout_s: 180.0  # full: 1800.0
  ## Queue short work behind a waiting kernel, so that Python's speed does not affect the time. Turn it off under a
  ## profiler.
  # gate: true

# Theoretical peaks, for a device that reports wrong ones or none.
limits:
  ## The theoretical memory bandwidth, in B/s or with a unit: "3352 GB/s". If unset, it follows from the memory clock
  ## and the bus width.
  # memory_bandwidth: auto

# What the verdict expects and what it lets pass.
health:
  ## The number of GPUs that each host must have.
  # expect_cards: auto
  ## Text that each GPU's name must contain, such as H100.
  # expect_model: auto
  ## Codes of findings to accept. They are still shown, but do not fail the run.
  # waive: auto
  ## The power limit that the site has set on purpose, in watts. By default, the GPU's own.
  # power_limit_w: auto
  ## The folder of a good run of the same GPU model. A GPU that is slower than this baseline gets a finding.
  # baseline: auto
  ## A thresholds file (see verdict.md). It is copied into the run, whose report gets an acceptance sheet.
  # thresholds: auto

# A fleet's nodes, for `--profile slurm`.
cluster:
  ## A SLURM host list, such as "gpu[001-128]". By default, every node of the partition.
  # nodes: auto
  ## The partition to submit to. If unset, gpuchar picks for each node a partition that accepts its job, and prefers
  ## SLURM's default partition.
  # partition: auto
  ## The account to charge.
  # account: auto
  ## The quality of service.
  # qos: auto
  ## A reservation that holds the nodes.
  # reservation: auto
  ## The time limit of each node's job: 90 (minutes), 2h or 01:30:00. If the partition's MaxTime is shorter, that is
  ## used.
  # time_limit: 120m
  ## A node whose job has not started by then is reported as missing.
  # start_within: 30m
  ## What starts gpuchar on a node, such as a container. By default, the login node's Python.
  # command: auto
  ## Also test the network between the nodes, to find slow nodes and links.
  # network: false
  ## The size of the all-reduce that tests the network.
  # network_size: 1GiB

# Bandwidth of every region of device memory.
memory:
  ## read, write and copy go through memory in address order. rread, rwrite and rcopy use a scattered order.
  # tests: [read, write, copy, rread, rwrite, rcopy]  # quick: [read, write, copy, rread]
  ## seq: one chunk at a time. con: one kernel for each chunk, on several streams at once. dis: one kernel for all
  ## chunks.
  # modes: [seq, con, dis]  # quick: [seq, con]
  ## The width of each access: 1, 4, 8 and 16 bytes.
  # types: [int8, int32, uint64, int4]  # quick: [int4]
  ## How many thread blocks to launch. tuned: the fastest choice that a search finds. sb: one block. mb: SMs ÷ chunks.
  ## ab: one block for each SM. cb: the key `blocks`.
  # pools: [tuned]  # full: [tuned, sb, mb, ab, cb]
  ## The memory is measured in chunks of this size. If unset, 1 GiB, or 128 MiB on cpu.
  # chunk_size: auto
  ## Measure only these regions of memory, each written as start:size.
  # chunks: auto
  ## Measure only this many chunks, evenly spaced. If unset, all chunks, or 4 on cpu.
  # max_chunks: auto  # quick: 4
  ## The share of free memory to allocate.
  # fraction: 0.95
  ## Allocate in pieces of at most this size. Set it if the driver times out on one very large allocation.
  # slab_size: auto
  ## Kernel launches in one sample. If unset, enough to cover 4 GiB, but at most 10. Scattered tests and pools other
  ## than tuned use 1.
  # launches: auto
  ## The number of streams in the mode con.
  # streams: 8
  ## The number of blocks in the pool cb. If unset, 8 for each SM.
  # blocks: auto
  ## Threads in each block. If unset, the pool tuned searches for the best number, and the others use 1024.
  # threads: auto
  ## The share of a block's threads to use, rounded to whole warps.
  # thread_fraction: 1.0
  ## The stride of the scattered order, in elements. If unset, it is chosen from the chunk's length.
  # prime: auto

# Caches, shared memory, strides, atomics, the five STREAM kernels, a map of the SMs, and occupancy.
hierarchy:
  ## The tests to run. bandwidth and latency try working sets of many sizes, which shows each cache.
  # tests: [bandwidth, latency, shared, strides, atomics, stream, map, occupancy]  # quick: [bandwidth, latency, stream]
  ## The number types of the test stream.
  # stream_types: [fp64, fp32]  # quick: [fp64]
  ## The largest working set. If unset, 16 times the size of the last-level cache for bandwidth, and 8 times for
  ## latency.
  # max_size: auto
  ## How many sizes to try for each doubling of the working set. Near the size of a cache, up to four times as many
  ## are tried.
  # density: 2  # full: 4
  ## The size of each array in stream, strides and occupancy. It is lowered if the memory is too small.
  # array_size: 2GiB

# Copies between host and GPU, and between GPUs.
transfer:
  ## Replaces sampling.precision in this suite. It is wider, because these figures depend on the host and are noisier.
  # precision: 0.05
  ## h2d: host to GPU. d2h: GPU to host. both: both at once. latency: of host memory, seen from the GPU. peer: between
  ## GPUs. all_cards: between the host and all GPUs at once.
  # tests: [h2d, d2h, both, latency, peer, all_cards]  # quick: [h2d, d2h, peer]
  ## What moves the data: the GPU's copy engine, or a kernel.
  # modes: [engine, kernel]  # quick: [engine]
  ## The kinds of host memory. pinned_far is pinned memory on the NUMA node farthest from the GPU.
  # memories: [pinned, pageable, pinned_far]  # quick: [pinned]
  ## The largest copy, if memory allows. Sizes start at 4 bytes, and each is 4 times the one before.
  # max_size: 1GiB  # quick: 256MiB
  ## The theoretical peak of the link to the host in one direction, such as 450 GB/s. If unset, it follows from the
  ## PCIe generation and width.
  # link_bandwidth: auto

# NCCL's collectives (RCCL's on AMD) over all GPUs of a host. They need two GPUs or more.
collective:
  ## Replaces sampling.precision in this suite. It is wider, because these figures depend on the host and are noisier.
  # precision: 0.05
  ## In send_receive, each GPU sends to the next one and receives from the one before it.
  # tests: [all_reduce, all_gather, reduce_scatter, broadcast, all_to_all, send_receive]  # quick: [all_reduce]
  ## The first size. Each next one is double.
  # min_size: 8B
  ## The last size. Sizes above 35% of a GPU's free memory are left out.
  # max_size: 8GiB  # quick: 1GiB
  ## Seconds after which a rank that has not finished one sample counts as hung.
  # timeout_s: 60.0

# Arithmetic peaks, the roofline and the soak.
compute:
  ## fma: peak of multiply-adds. tensor: peak of the tensor cores. gemm: the vendor library's matrix product.
  ## roofline: speed against arithmetic intensity. soak: a stress test.
  # tests: [fma, tensor, gemm, roofline, soak]  # quick: [fma, tensor, gemm]
  ## The number types; each test uses those that it supports. If unset, all of them, but tensor and gemm leave fp16
  ## out on a GPU that has bf16.
  # types: auto  # quick: [fp32, bf16]; full: [fp64, fp32, tf32, fp16, bf16, fp8, int8, int32]
  ## Rows and columns of a matrix. By default 8192 where that fits, or 2048 on cpu.
  # matrix_size: auto
  ## burst is the rate in the first 0.1 s of load, and sustained the rate after 2 s.
  # gemm_variants: [burst, sustained]  # quick: [burst]
  ## The types for which tensor and gemm measure the sustained rate as well as the burst.
  # sustained_types: [fp16, bf16]  # full: [fp64, fp32, tf32, fp16, bf16, fp8, int8]
  ## The types for which gemm also searches for the fastest shape, or none.
  # search: [none]  # full: [fp64, fp32, tf32, fp16, bf16, fp8, int8]
  ## How long the stress test runs: a number of seconds, or a time such as 30min or 2h.
  # soak: 3.0  # full: 60.0
  ## The stress test stops when a GPU reaches this temperature. AMD GPUs report their hottest spot, so with the
  ## default they stop at their own limit instead.
  # temperature_limit_c: 90.0

# The figures of an architecture paper, in cycles: instructions, caches, TLBs, barriers, clusters and copies.
chip:
  ## The tests to run.
  # tests: [instructions, caches, tlb, sync, clusters, async_copy, rounding]  # quick: [instructions, caches, rounding]
  ## The test rounding checks its model of each tensor type against at least this many sums.
  # sums: 65536  # full: 1048576
  ## Replaces sampling.precision in this suite, which has hundreds of figures.
  # precision: 0.01

# Screens for wrong results in every SM's units, and for faults in memory.
integrity:
  ## units compares the SMs' results bit for bit. memory writes and checks test patterns.
  # tests: [units, memory]  # quick: [units]
  ## Rounds for each kind of unit. A round takes about 20 ms, and has new inputs.
  # rounds: 12  # quick: 2; full: 100
  ## How long zeros, and then ones, lie in memory before they are checked. 0 leaves this test out.
  # bit_fade: 0.0  # full: 60.0

# The cost of launching an empty kernel.
launch:
  ## Replaces sampling.precision in this suite. It is wider, because these figures depend on the host and are noisier.
  # precision: 0.05
  ## native: a compiled loop around the driver's calls. cupy: a Python loop through CuPy.
  # levels: [native, cupy]
  ## batch: many launches, then one wait. sync: a wait after each launch. gated: the GPU's own time for launches that
  ## are already queued.
  # tests: [batch, sync, gated]  # quick: [batch, sync]
  ## How time is measured: by the host's clock, or by GPU events.
  # timers: [host, events]  # quick: [host]
  ## The size of the kernel's argument, a struct passed by value. 0B means no argument.
  # arguments: [0B, 16B, 256B, 4080B]
  ## Kernel launches in one sample. The 99.9th percentile needs 10,000 launches, which six samples of 1,700 give.
  # iterations: 1700  # full: 5000
  ## Untimed launches before each sample.
  # warmups: 100

# Stream capture and graph replay.
graph:
  ## Replaces sampling.precision in this suite. It is wider, because these figures depend on the host and are noisier.
  # precision: 0.05
  ## native: a compiled loop around the driver's calls. cupy: a Python loop through CuPy.
  # levels: [native, cupy]
  ## The captured sequences, and chains of kernels.
  # tests: [simple, linear, branched, linear_compute, branched_compute, chain]  # quick: [branched_compute, chain]
  ## The stream capture modes. The test chain uses only the first.
  # capture_modes: [global]  # full: [global, thread_local, relaxed]
  ## The element types of the buffers that the sequences copy.
  # types: [float32]  # full: [int32, float32, float64]
  ## The sizes of those buffers.
  # sizes: [4KiB, 4MiB]
  ## Kernels in each chain.
  # chains: [1, 3, 10, 30, 100, 300, 1000]
  ## How often each captured graph is launched. Every sample captures a new graph.
  # replays: 3  # full: 10

# Many small launches, as a load for profilers.
storm:
  ## Replaces sampling.precision in this suite. It is wider, because these figures depend on the host and are noisier.
  # precision: 0.05
  ## native: a compiled loop around the driver's calls. cupy: a Python loop through CuPy.
  # levels: [native, cupy]
  ## The length of the storm. 100 makes 296,000 kernel launches, and 10 makes a tenth of that.
  # scale: 10.0  # quick: 2.0; full: 100.0
  ## How often all phases are repeated, in each sample or under each wrapper.
  # repeats: 1
  ## Profilers to run the storm under, each as a name and a list of words: {nsys: [nsys, profile]}. The words do not
  ## go through a shell.
  # wrappers: {}
