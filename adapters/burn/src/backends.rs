//! The pools of burn 0.21's back ends.

use burn_autodiff::Autodiff;
use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::{Backend, DeviceOps, FloatDType, Shape, StreamId};
use burn_cubecl::{BoolElement, CubeBackend, CubeRuntime, FloatElement, IntElement};
use burn_fusion::{Fusion, FusionBackend};

use crate::{Error, Watch};

/// A back end that keeps its tensors in a CubeCL pool, such as `Cuda` or `Wgpu`, with or without fusion
/// and `Autodiff`.
#[diagnostic::on_unimplemented(
    note = "a CPU back end has no pool: install `gpu_guard::Heap` instead, or for LibTorch use gpu-guard-tch"
)]
pub trait PooledBackend: Backend + Pool {}

#[diagnostic::do_not_recommend]
impl<B: Pool> PooledBackend for B {}

/// The crate does not export this, so it is free to change.
pub trait Pool: Backend {
    /// The bytes in use in a stream's pool, once this thread's queued work has been run. It does
    /// not wait for the GPU.
    fn bytes_in_use(device: &Self::Device, stream: StreamId) -> Option<u64>;
}

impl<R, F, I, BT> Pool for CubeBackend<R, F, I, BT>
where
    R: CubeRuntime<Device: DeviceOps>,
    F: FloatElement,
    I: IntElement,
    BT: BoolElement,
{
    // The client's own `flush` would take the device's errors, which are the program's to see.
    fn bytes_in_use(device: &Self::Device, stream: StreamId) -> Option<u64> {
        let usage = stream.executes(|| R::client(device).memory_usage());
        Some(usage.ok()?.bytes_in_use)
    }
}

impl<B: Pool + FusionBackend> Pool for Fusion<B> {
    fn bytes_in_use(device: &Self::Device, stream: StreamId) -> Option<u64> {
        let owned = device.clone();
        burn_fusion::get_client::<B>(device).sync(move || B::bytes_in_use(&owned, stream))
    }
}

impl<B: Pool, C: CheckpointStrategy> Pool for Autodiff<B, C> {
    fn bytes_in_use(device: &Self::Device, stream: StreamId) -> Option<u64> {
        B::bytes_in_use(device, stream)
    }
}

/// Starts to watch a device's pool, in burn 0.21. Call it before the loop, on the loop's thread. With the
/// guard off it does nothing.
///
/// # Panics
///
/// If [`try_watch`] would fail.
#[track_caller]
pub fn watch<B: PooledBackend>(device: &B::Device) -> Watch {
    match try_watch::<B>(device) {
        Ok(watch) => watch,
        Err(error) => panic!("gpu-guard: {error}"),
    }
}

/// Like [`watch()`], but returns an error if the guard would be blind.
pub fn try_watch<B: PooledBackend>(device: &B::Device) -> Result<Watch, Error> {
    // Each thread has a stream, with a pool of its own.
    let (owned, stream) = (device.clone(), StreamId::current());
    Watch::__start(
        "burn's pool",
        move || B::bytes_in_use(&owned, stream),
        |floats| B::float_empty(Shape::new([floats]), device, FloatDType::F32),
    )
}
