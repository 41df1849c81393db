//! All that the guard knows of particular frameworks and libraries.

use Fact::*;

use super::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fact {
    /// Crates that are known by name where they are built from a local path, or without debug information.
    Crates(&'static [&'static str]),
    /// Without debug information, any crate whose name starts so is known too.
    Prefix(&'static str),
    /// Shared libraries that have no debug information, by the start of their names.
    Binaries(&'static [&'static str]),
    /// Crates whose collections are as plain as those of std: a line inside them is never the one to edit.
    Collections(&'static [&'static str]),
    /// It only passes a request on to the allocator, so its lines say nothing about a block.
    Forwards,
    /// It has a crate `gpu-guard-NAME` in `adapters/NAME`, whose frames count as the guard's.
    HasAdapter,
    /// It hands out tensors or buffers whose memory a total may hold.
    HasHandles,
    /// What any framework makes under these functions is text or numbers on the host, and no handle.
    Copies(&'static [&'static str]),
    /// Crates of whole models, which extend a KV cache at each token.
    Models(&'static [&'static str]),
    /// Its tensors keep what they were made from.
    KeepsGraphs,
    /// It allocates each tensor, and frees it when it is dropped.
    AllocatesEveryTensor,
    /// It takes device memory through a graphics API, which the CUDA driver does not see.
    Draws,
    /// It loads each of a fixed set of kernels when that is first used.
    FixedKernels,
    /// It keeps pools of streams, events and modules, whose sizes vary from step to step.
    PoolsObjects,
    /// The events that it makes under functions that start so belong to a block.
    EventsOfBlocks(&'static [&'static str]),
    /// A site on its own thread may gain `most` on the heap, or load so many `kernels`, before that is a leak.
    KernelCache {
        most: Size,
        kernels: u64,
        help: &'static str,
    },
    /// It keeps a plan for each shape that it meets in C's `malloc`, which may come to this much.
    PlanCache(Size),
    /// The total of the gauge with this name includes a cache, which may come to this much.
    CacheInGauge(&'static str, Size),
    /// What it allocates are the pages of its pool. In the help, `{step}` stands for the step.
    Pool { help: &'static str },
    /// It keeps its tensors in a pool, unless an adapter shows them. This is its name.
    PoolsTensors(&'static str),
    /// Its worker threads allocate at their first task.
    WorkerScratch { help: &'static str },
    /// The module through which it polls a spawned task, and catches that task's panic.
    PollsTasksIn(&'static [&'static str]),
}

const COMPILES_KERNELS: Fact = KernelCache {
    most: Size::mib(64),
    kernels: 512,
    help: "look for shapes or functions that differ in every pass, since each is compiled and kept",
};

/// With these variables, JAX takes each buffer from the driver, and not from a pool that it has filled in advance.
#[cfg(all(feature = "cli", target_os = "linux"))]
pub(crate) const JAX_WITHOUT_POOL: [(&str, &str); 2] = [
    ("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async"),
    ("XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
];

/// A row is named for a family of crates, such as `cubecl` for `cubecl-runtime`. The first help that
/// applies is given.
#[rustfmt::skip]
const TABLE: &[(&str, &[Fact])] = &[
    ("std", &[Forwards, Collections(&["std"]), Copies(&["fmt", "to_string"]), Binaries(&["libc", "libpthread"])]),
    ("cudarc", &[
        Forwards, HasHandles, EventsOfBlocks(&["alloc", "upgrade_device_ptr"]),
        Crates(&["cudarc"]), Binaries(&["libcuda", "libcupti", "libnvrtc"]),
    ]),
    ("cudart", &[Forwards, FixedKernels, Binaries(&["libcudart"])]),
    // cuBLAS keeps up to 8,192 plans, of under 1 KiB each.
    ("cublas", &[FixedKernels, PoolsObjects, PlanCache(Size::mib(16)), Binaries(&[
        "libcublas", "libcublasLt", "libcurand", "libcufft", "libcusolver", "libcusparse", "libcudnn", "libnccl",
    ])]),
    ("candle", &[
        HasHandles, KeepsGraphs, AllocatesEveryTensor, FixedKernels,
        Crates(&["candle-core", "candle-nn", "candle-transformers"]), Models(&["candle-transformers"]),
        Copies(&["to_vec1", "to_vec2", "to_vec3"]),
    ]),
    ("burn", &[
        HasAdapter, HasHandles, Prefix("burn-"), Copies(&["into_data", "to_data"]),
        // From 0.22 on, it keeps the arguments of up to 4,096 launches in its pools, at about 200 bytes each.
        // An optimiser's scalars differ in each step, so healthy training fills that.
        CacheInGauge("burn's device pools", Size::mib(2)),
    ]),
    ("cubecl", &[
        HasHandles, PoolsObjects, Prefix("cubecl"),
        // burn's fusion compiles and keeps a new kernel whenever the timing of threads cuts its queue in a
        // new place. That adds about 1 KiB a step to a site, for thousands of steps, and no line of the
        // user's can stop it. Each kernel adds about 30 KiB, so compiling in every step still passes this.
        KernelCache {
            most: Size::mib(64),
            kernels: 2048,
            help: "burn keeps each kernel that it compiles, so look for shapes or operations that differ \
                   in every step; to find tensors that are kept, watch its pool with `gpu-guard-burn`",
        },
        Pool {
            help: "burn's pool took a new page, which can be long after a leak began: a \
                   `gpu_guard::gauge` of the pool finds that step; if this is one-time set-up, \
                   `warmup = {step}` covers it",
        },
    ]),
    ("gemm", &[WorkerScratch {
        help: "each of rayon's workers takes scratch space at its first matrix product, which can come \
               in any step; `threads = \"current\"` leaves the workers out",
    }]),
    ("wgpu", &[HasAdapter, HasHandles, Draws, Crates(&["wgpu", "wgpu-core"])]),
    ("tch", &[
        HasAdapter, HasHandles, KeepsGraphs, PoolsObjects, PoolsTensors("PyTorch"),
        Crates(&["tch", "torch-sys"]), Binaries(&["libc10", "libtorch", "libgomp"]),
    ]),
    ("ort", &[HasAdapter, HasHandles, PoolsObjects, PoolsTensors("ONNX Runtime"), Crates(&["ort"]), Binaries(&["libonnxruntime"])]),
    ("cupy", &[PoolsObjects, PoolsTensors("CuPy"), COMPILES_KERNELS]),
    ("jax", &[PoolsObjects, PoolsTensors("JAX"), COMPILES_KERNELS]),
    ("tokio", &[PollsTasksIn(&["task", "harness"])]),
    // These belong to no framework.
    ("", &[Crates(&["log", "tokio", "rayon", "rayon-core", "hashbrown", "backtrace"]), Collections(&[
        "hashbrown", "indexmap", "smallvec", "slab", "dashmap", "crossbeam-channel", "crossbeam-queue",
        "flume", "futures-channel", "async-channel", "concurrent-queue", "tokio", "serde_json",
    ])]),
];

/// Each fact with its family, in the table's order.
pub(crate) fn facts() -> impl Iterator<Item = (&'static str, Fact)> {
    let rows = TABLE.iter();
    rows.flat_map(|&(family, facts)| facts.iter().map(move |&fact| (family, fact)))
}

/// What is known of the family that a crate or a shared library belongs to.
pub(crate) fn facts_of(library: &str) -> impl Iterator<Item = Fact> {
    let stem = library.split(['-', '_']).next().unwrap_or_default();
    let names_it = move |fact: &Fact| matches!(fact, Binaries(stems) if stems.contains(&stem));
    let row = TABLE
        .iter()
        .find(|(family, facts)| *family == stem || facts.iter().any(names_it));
    row.into_iter().flat_map(|it| it.1).copied()
}

/// What a shared library or a program is called: by its own name if that is known, or else by the Python package
/// that holds it.
pub(crate) fn library_at(path: &str) -> &str {
    let file = path.rsplit('/').next().unwrap_or_default();
    let stem = file.split('.').next().unwrap_or_default();
    match path.rsplit_once("-packages/") {
        _ if stem.trim_start_matches("lib").starts_with("python") => "python",
        _ if is_known_binary(stem) => stem,
        Some((_, inside)) => inside.split(['/', '.']).next().unwrap_or(stem),
        None if path.contains("/lib-dynload/") => "python",
        None => stem,
    }
}

/// The families of which a fact holds.
pub(crate) fn with(fact: Fact) -> impl Iterator<Item = &'static str> {
    facts().filter(move |it| it.1 == fact).map(|it| it.0)
}

/// The name of a library's framework, if that keeps its tensors in a pool.
pub(crate) fn pooling(library: &str) -> Option<&'static str> {
    facts_of(library).find_map(|fact| match fact {
        PoolsTensors(name) => Some(name),
        _ => None,
    })
}

pub(crate) fn is_known_crate(name: &str) -> bool {
    facts().any(|it| matches!(it.1, Crates(names) if names.contains(&name)))
}

pub(crate) fn has_known_prefix(name: &str) -> bool {
    facts().any(|it| matches!(it.1, Prefix(prefix) if name.starts_with(prefix)))
}

pub(crate) fn is_known_binary(stem: &str) -> bool {
    let stem = stem.split('_').next().unwrap_or_default();
    facts().any(|it| matches!(it.1, Binaries(stems) if stems.contains(&stem)))
}

pub(crate) fn has_models(name: &str) -> bool {
    facts().any(|it| matches!(it.1, Models(names) if names.contains(&name)))
}

pub(crate) fn is_collection_crate(name: &str) -> bool {
    facts().any(|it| matches!(it.1, Collections(names) if names.contains(&name)))
}

pub(crate) fn polls_spawned_task(family: Option<&str>, file_or_function: &str) -> bool {
    let is_in = |module: &[&str]| {
        ["/", "::"]
            .iter()
            .any(|it| file_or_function.contains(&module.join(it)))
    };
    facts().any(|it| Some(it.0) == family && matches!(it.1, PollsTasksIn(module) if is_in(module)))
}

pub(crate) fn is_copy(function: &str) -> bool {
    facts().any(|it| matches!(it.1, Copies(names) if names.contains(&function)))
}
