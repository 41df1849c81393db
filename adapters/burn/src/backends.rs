//! The pools of burn 0.21's back ends.

use burn_autodiff::Autodiff;
use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::{Backend, DeviceOps, FloatDType, Shape};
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
    /// The bytes in use in this thread's pool, once the thread's queued work has reached it. It does
    /// not wait for the GPU.
    fn bytes_in_use(device: &Self::Device) -> Option<u64>;
}

impl<R, F, I, BT> Pool for CubeBackend<R, F, I, BT>
where
    R: CubeRuntime<Device: DeviceOps>,
    F: FloatElement,
    I: IntElement,
    BT: BoolElement,
{
    // The client's own `flush` would take the device's errors, which are the program's to see.
    fn bytes_in_use(device: &Self::Device) -> Option<u64> {
        Some(R::client(device).memory_usage().ok()?.bytes_in_use)
    }
}

impl<B: Pool + FusionBackend> Pool for Fusion<B> {
    fn bytes_in_use(device: &Self::Device) -> Option<u64> {
        let owned = device.clone();
        let stream = burn_backend::StreamId::current();
        let read = move || stream.executes(|| B::bytes_in_use(&owned));
        burn_fusion::get_client::<B>(device).sync(read)
    }
}

impl<B: Pool, C: CheckpointStrategy> Pool for Autodiff<B, C> {
    fn bytes_in_use(device: &Self::Device) -> Option<u64> {
        B::bytes_in_use(device)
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
    let owned = device.clone();
    Watch::__start(
        "burn's pool",
        move || B::bytes_in_use(&owned),
        |floats| B::float_empty(Shape::new([floats]), device, FloatDType::F32),
    )
}
