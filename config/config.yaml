# Every key, with its default. Remove the # before a key to set it; a key that is set overrides the preset.
# docs/config-keys.md has what each preset changes. Sizes: 512m, 1 GiB, 1GB (decimal), or a bare number of GiB.

## The folder in results/.
run: default
## quick, standard or full. A key that you set overrides the preset.
preset: standard
## auto, cpu, or a list of indices, UUIDs or PCI addresses.
devices: auto
## The suites to run.
# suites: [memory, hierarchy, transfer, collective, compute, integrity, launch, graph, storm]
## Python files, each of which adds a suite of your own.
# plugins: auto
## Seeds every data pattern.
# seed: 1

# When a cell has been sampled enough.
sampling:
  ## Samples always taken. Six give a 95% interval.
  # min_samples: 6
  ## Samples after which a noisy figure is given up.
  # max_samples: 200
  ## Target for the median's interval: 0.005 is ±0.5%.
  # precision: 0.005
  ## Seconds of sampling after which a cell stops at min_samples.
  # budget_s: 1.5
  ## Measure each cell in so many processes, spread over the run, to learn its noise.
  # processes: 1
  ## Seconds after which a cell counts as hung and is killed.
  # timeout_s: 180.0
  ## Queue short work behind a gate. Turn it off under a profiler.
  # gate: true

# Theoretical peaks, for a device that reports wrong ones or none.
limits:
  ## In B/s, or with a unit: "3352 GB/s". By default, memory clock × bus width.
  # memory_bandwidth: auto

# What the verdict expects and what it lets pass.
health:
  ## GPUs that a host must show.
  # expect_cards: auto
  ## Text that each GPU's name must hold, such as H100.
  # expect_model: auto
  ## Findings that are shown but do not count, by code.
  # waive: auto
  ## The power limit that the site has set on purpose, in watts. By default, the card's own.
  # power_limit_w: auto
  ## The folder of a known-good run of the same model, which every card must keep up with.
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
  ## The folder of a good run of the same model, to catch a fleet that is slow all over.
  # baseline: auto
  ## What starts gpuchar on a node, such as a container. By default, the login node's Python.
  # command: auto
  ## Also test the network between the nodes, to find slow nodes and links.
  # network: false
  ## The size of the all-reduce that tests the network.
  # network_size: 1GiB

# Bandwidth of every region of device memory.
memory:
  ## In address order, or scattered (r…).
  # tests: [read, write, copy, rread, rwrite, rcopy]
  ## One chunk at a time; a kernel a chunk on several streams; one kernel over all chunks.
  # modes: [seq, con, dis]
  ## The width of each access: 1, 4, 8 and 16 bytes.
  # types: [int8, int32, uint64, int4]
  ## tuned (searched), sb (one block), mb (SMs ÷ chunks), ab (one an SM), cb (`blocks`).
  # pools: [tuned]
  ## By default 1 GiB, or 128 MiB on cpu.
  # chunk_size: auto
  ## Arbitrary chunks, each as start:size.
  # chunks: auto
  ## Measure only so many, evenly spaced. By default all, or 4 on cpu.
  # max_chunks: auto
  ## The share of free memory to allocate.
  # fraction: 0.95
  ## Allocate in pieces of at most this, where one huge allocation times the driver out.
  # slab_size: auto
  ## Launches in a sample. By default up to 10, as many as cover 10 GiB; 1 if scattered or untuned.
  # launches: auto
  ## Streams of the mode con.
  # streams: 8
  ## Blocks of the pool cb. By default, 8 an SM.
  # blocks: auto
  ## Threads a block. By default 1024, or searched in the pool tuned.
  # threads: auto
  ## The share of those to use, in whole warps.
  # thread_fraction: 1.0
  ## The stride of the scattered order. By default, chosen from the chunk's length.
  # prime: auto

# Caches, shared memory, strides, atomics, the five STREAM kernels, a map of the SMs, and occupancy.
hierarchy:
  ## bandwidth and latency sweep the size of the working set.
  # tests: [bandwidth, latency, shared, strides, atomics, stream, map, occupancy]
  ## Of the test stream.
  # stream_types: [fp64, fp32]
  ## The largest working set. By default 16 times the last cache for bandwidth, 8 for latency.
  # max_size: auto
  ## Sizes for each doubling; up to four times as many near a cache's end.
  # density: 2
  ## Of each array of stream, strides and occupancy, where that fits.
  # array_size: 2GiB

# Copies between host and card, and between cards.
transfer:
  ## Replaces sampling.precision, for the host sets the pace.
  # precision: 0.05
  ## To the device, to the host, both at once; host memory's latency; several cards.
  # tests: [h2d, d2h, both, latency, peer, all_cards]
  ## By copy engine, or by a kernel.
  # modes: [engine, kernel]
  ## pinned_far is pinned on the NUMA node farthest from the card.
  # memories: [pinned, pageable, pinned_far]
  ## Sizes go from 4 bytes to this, by factors of 4, as far as memory allows.
  # max_size: 1GiB
  ## The host link's peak each way, such as 450 GB/s. By default, PCIe's generation × lanes.
  # link_bandwidth: auto

# NCCL's collectives (RCCL's on AMD) over all GPUs of a host. They need two GPUs or more.
collective:
  ## Replaces sampling.precision, for the host sets the pace.
  # precision: 0.05
  ## In send_receive, each GPU sends to the next one and receives from the one before it.
  # tests: [all_reduce, all_gather, reduce_scatter, broadcast, all_to_all, send_receive]
  ## The first size. Each next one is double.
  # min_size: 8B
  ## The last size. Sizes above 35% of a GPU's free memory are left out.
  # max_size: 8GiB
  ## Seconds after which a rank that has not finished one sample counts as hung.
  # timeout_s: 60.0

# Arithmetic peaks, the roofline and the soak.
compute:
  ## Multiply-adds, the tensor cores' peak, the library's matrix products, the roofline, and the soak.
  # tests: [fma, tensor, gemm, roofline, soak]
  ## Each test takes those that it has.
  # types: [fp64, fp32, tf32, fp16, bf16, fp8, int8, int32]
  ## Rows and columns of a matrix. By default 8192 where that fits, or 2048 on cpu.
  # matrix_size: auto
  ## library multiplies whole numbers. burst and sustained multiply normally distributed ones.
  # gemm_variants: [library, burst, sustained]
  ## The types for which gemm also searches for the fastest shape, or none.
  # search: [bf16, fp8]
  ## The soak's length: seconds, or 30min, or 2h.
  # soak: 3.0
  ## The soak stops when a card is this hot. Left at 90, an AMD card stops at its own hot spot limit.
  # temperature_limit_c: 90.0

# Screens for wrong results in every SM's units, and for faults in memory.
integrity:
  ## units compares the SMs' results bit for bit. memory writes and checks test patterns.
  # tests: [units, memory]
  ## Of each unit. A round takes about 20 ms, and has new inputs.
  # rounds: 12
  ## How long zeros, and then ones, lie in memory before they are checked. 0 leaves this test out.
  # bit_fade: 0.0

# The cost of launching an empty kernel.
launch:
  ## Replaces sampling.precision, for the host sets the pace.
  # precision: 0.05
  ## native: a compiled loop around the driver's calls. cupy: a Python loop through CuPy.
  # levels: [native, cupy]
  ## One batch and one wait; a wait after each launch; the device's own cost behind a gate.
  # tests: [batch, sync, gated]
  ## The host's clock, or the device's events.
  # timers: [host, events]
  ## Bytes of the struct passed by value; 0B is no argument.
  # arguments: [0B, 16B, 256B, 4080B]
  ## Launches in a sample. Six samples of 1,700 give the 10,000 of p99.9.
  # iterations: 1700
  ## Untimed launches before each sample.
  # warmups: 100

# Stream capture and graph replay.
graph:
  ## Replaces sampling.precision, for the host sets the pace.
  # precision: 0.05
  ## native: a compiled loop around the driver's calls. cupy: a Python loop through CuPy.
  # levels: [native, cupy]
  ## The captured sequences, and chains of kernels.
  # tests: [simple, linear, branched, linear_compute, branched_compute, chain]
  ## Chains use the first.
  # capture_modes: [global, thread_local, relaxed]
  ## Of the sequences' buffers.
  # types: [int32, float32, float64]
  ## Of the sequences' buffers.
  # sizes: [4KiB, 4MiB]
  ## Kernels in each chain.
  # chains: [1, 3, 10, 30, 100, 300, 1000]
  ## Of each captured graph; every sample captures a new one.
  # replays: 3

# Many small launches, as a load for profilers.
storm:
  ## Replaces sampling.precision, for the host sets the pace.
  # precision: 0.05
  ## native: a compiled loop around the driver's calls. cupy: a Python loop through CuPy.
  # levels: [native, cupy]
  ## Iterations grow with it; 100 makes 296,000 launches.
  # scale: 10.0
  ## Of all phases, in each sample or under each wrapper.
  # repeats: 1
  ## Commands to run the storm under, by name: {nsys: [nsys, profile]}. No shell reads them.
  # wrappers: {}
